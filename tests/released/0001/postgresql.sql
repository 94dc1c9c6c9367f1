SELECT pg_catalog.set_config('search_path', '', false);
CREATE TABLE public.hookline_actions (
    id bigint NOT NULL,
    at double precision NOT NULL,
    actor text NOT NULL,
    action text NOT NULL,
    subject text NOT NULL,
    count integer
);
CREATE SEQUENCE public.hookline_actions_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.hookline_actions_id_seq OWNED BY public.hookline_actions.id;
CREATE TABLE public.hookline_attempts (
    delivery_id bigint NOT NULL,
    number integer NOT NULL,
    destination text NOT NULL,
    replay_id bigint,
    started_at double precision NOT NULL,
    duration double precision NOT NULL,
    waited double precision NOT NULL,
    outcome text NOT NULL,
    reason text,
    error text,
    http_status integer,
    response_headers bytea,
    response_body bytea
);
CREATE TABLE public.hookline_counts (
    minute bigint NOT NULL,
    metric text NOT NULL COLLATE pg_catalog."C",
    subject text NOT NULL COLLATE pg_catalog."C",
    value bigint NOT NULL,
    last_at double precision NOT NULL
);
CREATE TABLE public.hookline_dead_letters (
    id bigint NOT NULL,
    state text NOT NULL COLLATE pg_catalog."C",
    delivery_id bigint,
    event_id text COLLATE pg_catalog."C",
    source text COLLATE pg_catalog."C",
    type text,
    destination text COLLATE pg_catalog."C",
    reason text NOT NULL COLLATE pg_catalog."C",
    http_status integer,
    failed_at double precision NOT NULL,
    closed_at double precision,
    replay_id bigint,
    task text
);
CREATE SEQUENCE public.hookline_dead_letters_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.hookline_dead_letters_id_seq OWNED BY public.hookline_dead_letters.id;
CREATE TABLE public.hookline_deliveries (
    id bigint NOT NULL,
    event_id text NOT NULL COLLATE pg_catalog."C",
    source text NOT NULL COLLATE pg_catalog."C",
    destination text NOT NULL COLLATE pg_catalog."C",
    state text NOT NULL COLLATE pg_catalog."C",
    due_at double precision NOT NULL,
    ready_at double precision NOT NULL,
    since double precision NOT NULL,
    size integer NOT NULL,
    undecided boolean NOT NULL,
    order_key text COLLATE pg_catalog."C",
    replay_id bigint,
    attempts integer DEFAULT 0 NOT NULL,
    tries integer DEFAULT 0 NOT NULL,
    generation integer DEFAULT 0 NOT NULL,
    lease bigint,
    started_at double precision,
    first_at double precision,
    ack text,
    reason text,
    http_status integer
)
WITH (autovacuum_vacuum_scale_factor='0.01', autovacuum_vacuum_threshold='10000');
CREATE SEQUENCE public.hookline_deliveries_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.hookline_deliveries_id_seq OWNED BY public.hookline_deliveries.id;
CREATE TABLE public.hookline_events (
    id text NOT NULL COLLATE pg_catalog."C",
    source text NOT NULL COLLATE pg_catalog."C",
    type text,
    provider_id text,
    dedupe_key text COLLATE pg_catalog."C",
    correlation text COLLATE pg_catalog."C",
    received_at double precision NOT NULL,
    size integer NOT NULL,
    routes integer NOT NULL,
    duplicates integer DEFAULT 0 NOT NULL,
    erased_at double precision
);
CREATE TABLE public.hookline_expectations (
    id bigint NOT NULL,
    source text NOT NULL COLLATE pg_catalog."C",
    key text NOT NULL,
    correlation text NOT NULL COLLATE pg_catalog."C",
    type text NOT NULL,
    state text NOT NULL COLLATE pg_catalog."C",
    created_at double precision NOT NULL,
    deadline double precision NOT NULL,
    event_id text COLLATE pg_catalog."C",
    delay double precision
);
CREATE SEQUENCE public.hookline_expectations_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.hookline_expectations_id_seq OWNED BY public.hookline_expectations.id;
CREATE TABLE public.hookline_gates (
    name text NOT NULL COLLATE pg_catalog."C",
    paused boolean DEFAULT false NOT NULL,
    streak integer DEFAULT 0 NOT NULL,
    opened_at double precision,
    probe_at double precision DEFAULT 0 NOT NULL,
    ramp_from double precision DEFAULT 0 NOT NULL,
    tokens double precision DEFAULT 0 NOT NULL,
    tokens_at double precision DEFAULT 0 NOT NULL,
    catch_up_rate double precision,
    failing_since double precision,
    failing_told boolean DEFAULT false NOT NULL,
    hastening boolean DEFAULT false NOT NULL
);
CREATE TABLE public.hookline_marks (
    name text NOT NULL COLLATE pg_catalog."C",
    at double precision NOT NULL,
    value text NOT NULL
);
CREATE TABLE public.hookline_notices (
    type text NOT NULL COLLATE pg_catalog."C",
    subject text NOT NULL COLLATE pg_catalog."C",
    count integer NOT NULL,
    data text NOT NULL,
    first_at double precision NOT NULL,
    last_at double precision NOT NULL,
    quiet_until double precision DEFAULT 0 NOT NULL,
    sent integer DEFAULT 0 NOT NULL
);
CREATE TABLE public.hookline_payloads (
    event_id text NOT NULL COLLATE pg_catalog."C",
    method text NOT NULL,
    query text NOT NULL,
    headers text NOT NULL,
    body bytea NOT NULL
);
ALTER TABLE ONLY public.hookline_payloads ALTER COLUMN body SET COMPRESSION lz4;
CREATE TABLE public.hookline_refused (
    id bigint NOT NULL,
    event_id text NOT NULL COLLATE pg_catalog."C",
    source text NOT NULL COLLATE pg_catalog."C",
    received_at double precision NOT NULL,
    reason text NOT NULL,
    size integer NOT NULL,
    running_size bigint NOT NULL,
    fingerprint text,
    path text NOT NULL,
    method text NOT NULL,
    query text NOT NULL,
    headers text NOT NULL,
    body bytea NOT NULL
);
CREATE SEQUENCE public.hookline_refused_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.hookline_refused_id_seq OWNED BY public.hookline_refused.id;
CREATE TABLE public.hookline_replays (
    id bigint NOT NULL,
    kind text NOT NULL,
    selection text NOT NULL,
    highest text NOT NULL,
    "to" text,
    rate double precision,
    again boolean NOT NULL,
    actor text NOT NULL,
    created_at double precision NOT NULL,
    state text NOT NULL COLLATE pg_catalog."C",
    count integer NOT NULL,
    cursor text,
    exhausted boolean DEFAULT false NOT NULL,
    queued integer DEFAULT 0 NOT NULL,
    delivered integer DEFAULT 0 NOT NULL,
    failed integer DEFAULT 0 NOT NULL,
    skipped integer DEFAULT 0 NOT NULL,
    trials text DEFAULT '{}'::text NOT NULL,
    note text,
    next_at double precision DEFAULT 0 NOT NULL,
    lease_until double precision DEFAULT 0 NOT NULL,
    finished_at double precision
);
CREATE SEQUENCE public.hookline_replays_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.hookline_replays_id_seq OWNED BY public.hookline_replays.id;
CREATE TABLE public.hookline_version (
    version_num character varying(32) NOT NULL
);
ALTER TABLE ONLY public.hookline_actions ALTER COLUMN id SET DEFAULT nextval('public.hookline_actions_id_seq'::regclass);
ALTER TABLE ONLY public.hookline_dead_letters ALTER COLUMN id SET DEFAULT nextval('public.hookline_dead_letters_id_seq'::regclass);
ALTER TABLE ONLY public.hookline_deliveries ALTER COLUMN id SET DEFAULT nextval('public.hookline_deliveries_id_seq'::regclass);
ALTER TABLE ONLY public.hookline_expectations ALTER COLUMN id SET DEFAULT nextval('public.hookline_expectations_id_seq'::regclass);
ALTER TABLE ONLY public.hookline_refused ALTER COLUMN id SET DEFAULT nextval('public.hookline_refused_id_seq'::regclass);
ALTER TABLE ONLY public.hookline_replays ALTER COLUMN id SET DEFAULT nextval('public.hookline_replays_id_seq'::regclass);
INSERT INTO public.hookline_actions VALUES (1, 1798897718.109607, 'operator', 'pause', 'paused', NULL);
INSERT INTO public.hookline_actions VALUES (2, 1798897719.4303257, 'operator', 'replay dead letters', '--destination replayed --search …', 5);
INSERT INTO public.hookline_actions VALUES (3, 1798897720.3457437, 'operator', 'pause', 'replayed', NULL);
INSERT INTO public.hookline_attempts VALUES (1, 1, 'done', NULL, 1798897717.4540756, 0.0020598099999915576, 0.8372774124145508, 'delivered', NULL, NULL, 200, '\x5365727665723a2042617365485454502f302e3620507974686f6e2f332e31312e360d0a446174653a205361742c203032204a616e20323032372031333a34383a333720474d540d0a636f6e74656e742d6c656e6774683a20320d0a0d0a', '\x6f6b');
INSERT INTO public.hookline_attempts VALUES (2, 1, 'done', NULL, 1798897717.4540756, 0.0026368299999148803, 0.8208539485931396, 'delivered', NULL, NULL, 200, '\x5365727665723a2042617365485454502f302e3620507974686f6e2f332e31312e360d0a446174653a205361742c203032204a616e20323032372031333a34383a333720474d540d0a636f6e74656e742d6c656e6774683a20320d0a0d0a', '\x6f6b');
INSERT INTO public.hookline_attempts VALUES (4, 1, 'ordered', NULL, 1798897718.2295718, 0.002700789999948938, 0.03739023208618164, 'failed', 'http_error', 'The destination answered 500 Internal Server Error.', 500, '\x5365727665723a2042617365485454502f302e3620507974686f6e2f332e31312e360d0a446174653a205361742c203032204a616e20323032372031333a34383a333820474d540d0a636f6e74656e742d6c656e6774683a20320d0a0d0a', '\x6f6b');
INSERT INTO public.hookline_attempts VALUES (6, 1, 'dead', NULL, 1798897718.3119767, 0.001148599999964972, 0.007849931716918945, 'failed', 'http_error', 'The destination answered 502 Bad Gateway.', 502, '\x5365727665723a2042617365485454502f302e3620507974686f6e2f332e31312e360d0a446174653a205361742c203032204a616e20323032372031333a34383a333820474d540d0a582d54726163653a2074310d0a636f6e74656e742d6c656e6774683a2031310d0a0d0a', '\x6261642067617465776179');
INSERT INTO public.hookline_attempts VALUES (6, 2, 'dead', NULL, 1798897718.3621173, 0.0008698200000480938, 0.044695138931274414, 'failed', 'http_error', 'The destination answered 502 Bad Gateway.', 502, '\x5365727665723a2042617365485454502f302e3620507974686f6e2f332e31312e360d0a446174653a205361742c203032204a616e20323032372031333a34383a333820474d540d0a582d54726163653a2074310d0a636f6e74656e742d6c656e6774683a2031310d0a0d0a', '\x6261642067617465776179');
INSERT INTO public.hookline_attempts VALUES (7, 1, 'jobs', NULL, 1798897718.43086, 0.003512999999998101, 0.0073778629302978516, 'started', NULL, NULL, 200, '\x5365727665723a2042617365485454502f302e3620507974686f6e2f332e31312e360d0a446174653a205361742c203032204a616e20323032372031333a34383a333820474d540d0a636f6e74656e742d6c656e6774683a20320d0a0d0a', '\x6f6b');
INSERT INTO public.hookline_attempts VALUES (8, 1, 'replayed', NULL, 1798897718.9481912, 0.0028305999999247433, 0.008141517639160156, 'failed', 'http_error', 'The destination answered 500 Internal Server Error.', 500, '\x5365727665723a2042617365485454502f302e3620507974686f6e2f332e31312e360d0a446174653a205361742c203032204a616e20323032372031333a34383a333820474d540d0a636f6e74656e742d6c656e6774683a20320d0a0d0a', '\x6f6b');
INSERT INTO public.hookline_attempts VALUES (9, 1, 'replayed', NULL, 1798897718.9481912, 0.002686909999965792, 0.00437474250793457, 'failed', 'http_error', 'The destination answered 500 Internal Server Error.', 500, '\x5365727665723a2042617365485454502f302e3620507974686f6e2f332e31312e360d0a446174653a205361742c203032204a616e20323032372031333a34383a333820474d540d0a636f6e74656e742d6c656e6774683a20320d0a0d0a', '\x6f6b');
INSERT INTO public.hookline_attempts VALUES (10, 1, 'replayed', NULL, 1798897718.953786, 0.0009361500000295564, 0.0043048858642578125, 'failed', 'http_error', 'The destination answered 500 Internal Server Error.', 500, '\x5365727665723a2042617365485454502f302e3620507974686f6e2f332e31312e360d0a446174653a205361742c203032204a616e20323032372031333a34383a333820474d540d0a636f6e74656e742d6c656e6774683a20320d0a0d0a', '\x6f6b');
INSERT INTO public.hookline_attempts VALUES (12, 1, 'replayed', NULL, 1798897718.9659133, 0.0007541200000105164, 0.006224632263183594, 'failed', 'http_error', 'The destination answered 500 Internal Server Error.', 500, '\x5365727665723a2042617365485454502f302e3620507974686f6e2f332e31312e360d0a446174653a205361742c203032204a616e20323032372031333a34383a333820474d540d0a636f6e74656e742d6c656e6774683a20320d0a0d0a', '\x6f6b');
INSERT INTO public.hookline_attempts VALUES (11, 1, 'replayed', NULL, 1798897718.9659133, 0.0009307900000976588, 0.011386394500732422, 'failed', 'http_error', 'The destination answered 500 Internal Server Error.', 500, '\x5365727665723a2042617365485454502f302e3620507974686f6e2f332e31312e360d0a446174653a205361742c203032204a616e20323032372031333a34383a333820474d540d0a636f6e74656e742d6c656e6774683a20320d0a0d0a', '\x6f6b');
INSERT INTO public.hookline_attempts VALUES (8, 2, 'replayed', 1, 1798897719.4606802, 0.000734790000024077, 0.5000169277191162, 'delivered', NULL, NULL, 200, '\x5365727665723a2042617365485454502f302e3620507974686f6e2f332e31312e360d0a446174653a205361742c203032204a616e20323032372031333a34383a333920474d540d0a636f6e74656e742d6c656e6774683a20320d0a0d0a', '\x6f6b');
INSERT INTO public.hookline_attempts VALUES (9, 2, 'replayed', 1, 1798897719.9684138, 0.44687292000003254, 1.0077505111694336, 'delivered', NULL, NULL, 200, '\x5365727665723a2042617365485454502f302e3620507974686f6e2f332e31312e360d0a446174653a205361742c203032204a616e20323032372031333a34383a343020474d540d0a636f6e74656e742d6c656e6774683a20320d0a0d0a', '\x6f6b');
INSERT INTO public.hookline_counts VALUES (0, 'accepted', 'done', 2, 1798897716.6366155);
INSERT INTO public.hookline_counts VALUES (29981628, 'accepted', 'done', 2, 1798897716.6366155);
INSERT INTO public.hookline_counts VALUES (0, 'duplicate', 'done', 1, 1798897716.6424716);
INSERT INTO public.hookline_counts VALUES (29981628, 'duplicate', 'done', 1, 1798897716.6424716);
INSERT INTO public.hookline_counts VALUES (0, 'delivered', 'done', 2, 1798897717.4771223);
INSERT INTO public.hookline_counts VALUES (0, 'latency 1.0', 'done', 2, 1798897717.4771223);
INSERT INTO public.hookline_counts VALUES (0, 'latency ms', 'done', 1698, 1798897717.4771223);
INSERT INTO public.hookline_counts VALUES (29981628, 'delivered', 'done', 2, 1798897717.4771223);
INSERT INTO public.hookline_counts VALUES (29981628, 'latency 1.0', 'done', 2, 1798897717.4771223);
INSERT INTO public.hookline_counts VALUES (29981628, 'latency ms', 'done', 1698, 1798897717.4771223);
INSERT INTO public.hookline_counts VALUES (0, 'accepted', 'paused', 1, 1798897718.1903555);
INSERT INTO public.hookline_counts VALUES (29981628, 'accepted', 'paused', 1, 1798897718.1903555);
INSERT INTO public.hookline_counts VALUES (0, 'accepted', 'ordered', 2, 1798897718.2286332);
INSERT INTO public.hookline_counts VALUES (29981628, 'accepted', 'ordered', 2, 1798897718.2286332);
INSERT INTO public.hookline_counts VALUES (0, 'failed', 'ordered', 1, 1798897718.2418537);
INSERT INTO public.hookline_counts VALUES (29981628, 'failed', 'ordered', 1, 1798897718.2418537);
INSERT INTO public.hookline_counts VALUES (0, 'accepted', 'dead', 1, 1798897718.3057413);
INSERT INTO public.hookline_counts VALUES (29981628, 'accepted', 'dead', 1, 1798897718.3057413);
INSERT INTO public.hookline_counts VALUES (0, 'dead', 'dead', 1, 1798897718.3728132);
INSERT INTO public.hookline_counts VALUES (0, 'failed', 'dead', 2, 1798897718.3728132);
INSERT INTO public.hookline_counts VALUES (29981628, 'dead', 'dead', 1, 1798897718.3728132);
INSERT INTO public.hookline_counts VALUES (29981628, 'failed', 'dead', 2, 1798897718.3728132);
INSERT INTO public.hookline_counts VALUES (0, 'accepted', 'jobs', 1, 1798897718.4251647);
INSERT INTO public.hookline_counts VALUES (29981628, 'accepted', 'jobs', 1, 1798897718.4251647);
INSERT INTO public.hookline_counts VALUES (0, 'started', 'jobs', 1, 1798897718.4402957);
INSERT INTO public.hookline_counts VALUES (29981628, 'started', 'jobs', 1, 1798897718.4402957);
INSERT INTO public.hookline_counts VALUES (0, 'refused', 'mistyped', 1, 1798897718.4933326);
INSERT INTO public.hookline_counts VALUES (29981628, 'refused', 'mistyped', 1, 1798897718.4933326);
INSERT INTO public.hookline_counts VALUES (0, 'accepted', 'replayed', 5, 1798897718.96365);
INSERT INTO public.hookline_counts VALUES (29981628, 'accepted', 'replayed', 5, 1798897718.96365);
INSERT INTO public.hookline_counts VALUES (0, 'dead', 'replayed', 5, 1798897718.9795997);
INSERT INTO public.hookline_counts VALUES (0, 'failed', 'replayed', 5, 1798897718.9795997);
INSERT INTO public.hookline_counts VALUES (29981628, 'dead', 'replayed', 5, 1798897718.9795997);
INSERT INTO public.hookline_counts VALUES (29981628, 'failed', 'replayed', 5, 1798897718.9795997);
INSERT INTO public.hookline_counts VALUES (0, 'latency 0.05', 'replayed', 1, 1798897719.470269);
INSERT INTO public.hookline_counts VALUES (29981628, 'latency 0.05', 'replayed', 1, 1798897719.470269);
INSERT INTO public.hookline_counts VALUES (0, 'delivered', 'replayed', 2, 1798897720.4222224);
INSERT INTO public.hookline_counts VALUES (0, 'latency 1.0', 'replayed', 1, 1798897720.4222224);
INSERT INTO public.hookline_counts VALUES (0, 'latency ms', 'replayed', 483, 1798897720.4222224);
INSERT INTO public.hookline_counts VALUES (29981628, 'delivered', 'replayed', 2, 1798897720.4222224);
INSERT INTO public.hookline_counts VALUES (29981628, 'latency 1.0', 'replayed', 1, 1798897720.4222224);
INSERT INTO public.hookline_counts VALUES (29981628, 'latency ms', 'replayed', 483, 1798897720.4222224);
INSERT INTO public.hookline_dead_letters VALUES (1, 'open', 6, 'evt_066416837c9d7eb894c776c59d', 'dead', 'issues', 'dead', 'http_error', 502, 1798897718.3694053, NULL, NULL, NULL);
INSERT INTO public.hookline_dead_letters VALUES (5, 'open', 12, 'evt_06641683869e4849fdc4982b1f', 'replayed', 'issues', 'replayed', 'http_error', 500, 1798897718.9769614, NULL, NULL, NULL);
INSERT INTO public.hookline_dead_letters VALUES (6, 'open', 11, 'evt_06641683868a1f52a417eb3dc9', 'replayed', 'issues', 'replayed', 'http_error', 500, 1798897718.9769614, NULL, NULL, NULL);
INSERT INTO public.hookline_dead_letters VALUES (2, 'replayed', 8, 'evt_0664168386519198852f461ce1', 'replayed', 'issues', 'replayed', 'http_error', 500, 1798897718.9634397, 1798897719.441231, 1, NULL);
INSERT INTO public.hookline_dead_letters VALUES (3, 'replayed', 9, 'evt_06641683866048d919071fb95b', 'replayed', 'issues', 'replayed', 'http_error', 500, 1798897718.9634397, 1798897719.9588, 1, NULL);
INSERT INTO public.hookline_dead_letters VALUES (4, 'replayed', 10, 'evt_066416838676694fb0c93c0c82', 'replayed', 'issues', 'replayed', 'http_error', 500, 1798897718.9634397, 1798897720.4760313, 1, NULL);
INSERT INTO public.hookline_deliveries VALUES (2, 'evt_06641683631e8511490edb6094', 'done', 'done', 'delivered', 1798897717.4738672, 1798897716.6332216, 1798897716.6332216, 256, false, NULL, NULL, 1, 1, 0, NULL, 1798897717.4540756, 1798897717.4540756, NULL, NULL, NULL);
INSERT INTO public.hookline_deliveries VALUES (1, 'evt_0664168362de5efdb65b00b6f6', 'done', 'done', 'delivered', 1798897717.4738672, 1798897716.6167982, 1798897716.6167982, 28, false, NULL, NULL, 1, 1, 0, NULL, 1798897717.4540756, 1798897717.4540756, NULL, NULL, NULL);
INSERT INTO public.hookline_deliveries VALUES (3, 'evt_066416837ad9261c0ade753c85', 'paused', 'paused', 'waiting', 1798897718.1883261, 1798897718.1883261, 1798897718.1883261, 2, false, NULL, NULL, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO public.hookline_deliveries VALUES (5, 'evt_066416837b617665c1af80e937', 'ordered', 'ordered', 'blocked', 1798897718.2232225, 1798897718.2232225, 1798897718.2232225, 20, false, '5e6c6d401449c53488fbb03f44ebaf81', NULL, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO public.hookline_deliveries VALUES (4, 'evt_066416837ae83519b17a96aab6', 'ordered', 'ordered', 'retrying', 4638637522.464029, 1798897718.1921816, 1798897718.2382927, 20, false, '5e6c6d401449c53488fbb03f44ebaf81', NULL, 1, 1, 0, NULL, 1798897718.2295718, 1798897718.2295718, NULL, 'http_error', 500);
INSERT INTO public.hookline_deliveries VALUES (6, 'evt_066416837c9d7eb894c776c59d', 'dead', 'dead', 'dead', 1798897718.3694124, 1798897718.3041267, 1798897718.3686683, 2, false, NULL, NULL, 2, 2, 0, NULL, 1798897718.3621173, 1798897718.3119767, NULL, 'http_error', 502);
INSERT INTO public.hookline_deliveries VALUES (7, 'evt_066416837e6fba40c3e726ed84', 'jobs', 'jobs', 'awaiting_ack', 4952497718.438602, 1798897718.4234822, 1798897718.438603, 2, false, NULL, NULL, 1, 1, 0, NULL, 1798897718.43086, 1798897718.43086, NULL, NULL, 200);
INSERT INTO public.hookline_deliveries VALUES (11, 'evt_06641683868a1f52a417eb3dc9', 'replayed', 'replayed', 'dead', 1798897718.9769685, 1798897718.954527, 1798897718.976177, 8, false, NULL, NULL, 1, 1, 0, NULL, 1798897718.9659133, 1798897718.9659133, NULL, 'http_error', 500);
INSERT INTO public.hookline_deliveries VALUES (12, 'evt_06641683869e4849fdc4982b1f', 'replayed', 'replayed', 'dead', 1798897718.9769685, 1798897718.9596887, 1798897718.976177, 8, false, NULL, NULL, 1, 1, 0, NULL, 1798897718.9659133, 1798897718.9659133, NULL, 'http_error', 500);
INSERT INTO public.hookline_deliveries VALUES (8, 'evt_0664168386519198852f461ce1', 'replayed', 'replayed', 'delivered', 1798897719.4678743, 1798897719.4431732, 1798897718.9606633, 8, false, NULL, NULL, 2, 1, 1, NULL, 1798897719.4606802, 1798897719.4606802, NULL, 'http_error', 500);
INSERT INTO public.hookline_deliveries VALUES (9, 'evt_06641683866048d919071fb95b', 'replayed', 'replayed', 'delivered', 1798897720.4215763, 1798897719.961308, 1798897718.9606633, 8, false, NULL, NULL, 2, 1, 1, NULL, 1798897719.9684138, 1798897719.9684138, NULL, 'http_error', 500);
INSERT INTO public.hookline_deliveries VALUES (10, 'evt_066416838676694fb0c93c0c82', 'replayed', 'replayed', 'replaying', 1798897720.4769907, 1798897720.4769907, 1798897718.9606633, 8, false, NULL, 1, 1, 0, 1, NULL, 1798897718.953786, NULL, NULL, 'http_error', 500);
INSERT INTO public.hookline_events VALUES ('evt_06641683631e8511490edb6094', 'done', 'issues', '4f3a0c63-adc5-489e-b5ef-92dd738f6f86', 'fc979958fb7e59c0e82b7814ce58e4d8', NULL, 1798897716.6332216, 256, 1, 0, NULL);
INSERT INTO public.hookline_events VALUES ('evt_0664168362de5efdb65b00b6f6', 'done', 'issues', 'once', 'b4fc29ede4f330eb19657dbce351e1c1', 'bf0094d05e1992b97562538c1265d1cf', 1798897716.6167982, 28, 1, 1, NULL);
INSERT INTO public.hookline_events VALUES ('evt_066416837ad9261c0ade753c85', 'paused', 'issues', '94ff80d0-a220-4a26-9e5a-7c71748a4b9c', 'd1e1de4afac6c949a5b2f4566f81af72', NULL, 1798897718.1883261, 2, 1, 0, NULL);
INSERT INTO public.hookline_events VALUES ('evt_066416837ae83519b17a96aab6', 'ordered', 'issues', 'd08890c4-c952-415a-9173-6fc2cbff035c', '97d16fdfa2dd171acefe88561b3d5d42', NULL, 1798897718.1921816, 20, 1, 0, NULL);
INSERT INTO public.hookline_events VALUES ('evt_066416837b617665c1af80e937', 'ordered', 'issues', 'c8bc0f11-d7d9-4167-a787-5b4905be7d71', '7eb799f1c588c788c978a0a39a8f3ac2', NULL, 1798897718.2232225, 20, 1, 0, NULL);
INSERT INTO public.hookline_events VALUES ('evt_066416837c9d7eb894c776c59d', 'dead', 'issues', '350659e9-24f4-4eb0-81fa-3e4c6c80db71', 'ea860bc9966edbdc6e608fe46c3b7fb2', NULL, 1798897718.3041267, 2, 1, 0, NULL);
INSERT INTO public.hookline_events VALUES ('evt_066416837e6fba40c3e726ed84', 'jobs', 'issues', '7a726d34-c911-46f4-9b9f-ddc79cb03d7b', '8f6163e6c2ab22c3c839869e1098cff0', NULL, 1798897718.4234822, 2, 1, 0, NULL);
INSERT INTO public.hookline_events VALUES ('evt_0664168386519198852f461ce1', 'replayed', 'issues', 'fee51b6c-28c4-4341-b555-30343c2db86d', 'af2bf53e915bdfd00bf44cb9d3ff4e43', NULL, 1798897718.9400496, 8, 1, 0, NULL);
INSERT INTO public.hookline_events VALUES ('evt_06641683866048d919071fb95b', 'replayed', 'issues', 'c903c83e-53f5-4fef-b7e1-7f57e2dbb2eb', '1e4621151714e5ab4517588c7d9ed1b4', NULL, 1798897718.9438164, 8, 1, 0, NULL);
INSERT INTO public.hookline_events VALUES ('evt_066416838676694fb0c93c0c82', 'replayed', 'issues', '8ecabcc4-f83b-4611-9232-cffbba2e3677', '2d7054ac880bfa2cddcfd20abc74d3fe', NULL, 1798897718.949481, 8, 1, 0, NULL);
INSERT INTO public.hookline_events VALUES ('evt_06641683868a1f52a417eb3dc9', 'replayed', 'issues', '072d5710-fa28-41c5-bb3a-d9cc49e5036a', '32069272febda6eea3361361f5a6e38a', NULL, 1798897718.954527, 8, 1, 0, NULL);
INSERT INTO public.hookline_events VALUES ('evt_06641683869e4849fdc4982b1f', 'replayed', 'issues', 'c76cc9bb-8050-41af-b134-380c6079babf', 'b89fa46e826b760fc4396e0f033330a4', NULL, 1798897718.9596887, 8, 1, 0, NULL);
INSERT INTO public.hookline_expectations VALUES (1, 'done', '1', 'bf0094d05e1992b97562538c1265d1cf', '*', 'arrived', 1798897717.0807862, 4952497717.080786, 'evt_0664168362de5efdb65b00b6f6', 0);
INSERT INTO public.hookline_expectations VALUES (2, 'done', '2', '9fa0fe264dbf375b126466b2eae2874b', '*', 'waiting', 1798897717.5936177, 4952497717.593617, NULL, NULL);
INSERT INTO public.hookline_gates VALUES ('done', false, 0, NULL, 0, 0, 0, 0, NULL, NULL, false, false);
INSERT INTO public.hookline_gates VALUES ('jobs', false, 0, NULL, 0, 0, 0, 0, NULL, NULL, false, false);
INSERT INTO public.hookline_gates VALUES ('paused', true, 0, NULL, 0, 0, 0, 0, NULL, NULL, false, false);
INSERT INTO public.hookline_gates VALUES ('ordered', false, 1, NULL, 0, 0, 0, 0, NULL, 1798897718.2382927, false, false);
INSERT INTO public.hookline_gates VALUES ('dead', false, 1, NULL, 0, 0, 0, 0, NULL, 1798897718.3174222, false, false);
INSERT INTO public.hookline_gates VALUES ('replayed', true, 0, NULL, 0, 0, 0, 0, NULL, NULL, false, false);
INSERT INTO public.hookline_marks VALUES ('instance key', 1798897715.64901, 'da5105d974349463d92a72c4477b3a4cc7368d99c4004482ce168ffb851b4f16');
INSERT INTO public.hookline_marks VALUES ('retention', 1798897716.9775565, '29981628');
INSERT INTO public.hookline_notices VALUES ('dead_letters.new', 'dead', 0, '{"reason":"http_error","http_status":502}', 1798897718.3720746, 1798897718.3720746, 1798897722.502785, 1);
INSERT INTO public.hookline_notices VALUES ('source.refusing', 'mistyped', 0, '{"reason":"signature does not match. Check that the secret equals the one set at the provider."}', 1798897718.4927633, 1798897718.4927633, 1798897722.502785, 1);
INSERT INTO public.hookline_notices VALUES ('dead_letters.new', 'replayed', 0, '{"reason":"http_error","http_status":500}', 1798897718.9658778, 1798897718.978148, 1798897723.0095193, 1);
INSERT INTO public.hookline_payloads VALUES ('evt_0664168362de5efdb65b00b6f6', 'POST', '', '{"host":"127.0.0.1:25501","accept-encoding":"identity","content-length":"28","content-type":"application/json","x-github-event":"issues","x-github-delivery":"once","x-hub-signature-256":"sha256=e07af5fffa4319223023451f2f49978802ff0b8f644254f4bd276c90e79e1dab"}', '\x7b226f72646572223a20312c20226e616d65223a20225a6fc3ab227d');
INSERT INTO public.hookline_payloads VALUES ('evt_06641683631e8511490edb6094', 'POST', '', '{"host":"127.0.0.1:25501","accept-encoding":"identity","content-length":"256","content-type":"application/json","x-github-event":"issues","x-github-delivery":"4f3a0c63-adc5-489e-b5ef-92dd738f6f86","x-hub-signature-256":"sha256=5742f25feba53d91e301857bfae09e7a96f756f925874e4abd52719b06716059"}', '\x000102030405060708090a0b0c0d0e0f101112131415161718191a1b1c1d1e1f202122232425262728292a2b2c2d2e2f303132333435363738393a3b3c3d3e3f404142434445464748494a4b4c4d4e4f505152535455565758595a5b5c5d5e5f606162636465666768696a6b6c6d6e6f707172737475767778797a7b7c7d7e7f808182838485868788898a8b8c8d8e8f909192939495969798999a9b9c9d9e9fa0a1a2a3a4a5a6a7a8a9aaabacadaeafb0b1b2b3b4b5b6b7b8b9babbbcbdbebfc0c1c2c3c4c5c6c7c8c9cacbcccdcecfd0d1d2d3d4d5d6d7d8d9dadbdcdddedfe0e1e2e3e4e5e6e7e8e9eaebecedeeeff0f1f2f3f4f5f6f7f8f9fafbfcfdfeff');
INSERT INTO public.hookline_payloads VALUES ('evt_066416837ad9261c0ade753c85', 'POST', '', '{"host":"127.0.0.1:25501","accept-encoding":"identity","content-length":"2","content-type":"application/json","x-github-event":"issues","x-github-delivery":"94ff80d0-a220-4a26-9e5a-7c71748a4b9c","x-hub-signature-256":"sha256=e4ef1ea1dc8bf5b777e6e0a5cae1362ac7c1f35bfe538a397413432447a43f81"}', '\x7b7d');
INSERT INTO public.hookline_payloads VALUES ('evt_066416837ae83519b17a96aab6', 'POST', '', '{"host":"127.0.0.1:25501","accept-encoding":"identity","content-length":"20","content-type":"application/json","x-github-event":"issues","x-github-delivery":"d08890c4-c952-415a-9173-6fc2cbff035c","x-hub-signature-256":"sha256=a12ae7917593e584c9544d18c9e7887fe8ebc39d2c33635c4725f5a2b4b68401"}', '\x7b226b6579223a20226b222c20226e223a20317d');
INSERT INTO public.hookline_payloads VALUES ('evt_066416837b617665c1af80e937', 'POST', '', '{"host":"127.0.0.1:25501","accept-encoding":"identity","content-length":"20","content-type":"application/json","x-github-event":"issues","x-github-delivery":"c8bc0f11-d7d9-4167-a787-5b4905be7d71","x-hub-signature-256":"sha256=b59baa2e5ae0dc9a012e6256c275e3475ad429dd727188edad3c8a99a2aa2823"}', '\x7b226b6579223a20226b222c20226e223a20327d');
INSERT INTO public.hookline_payloads VALUES ('evt_066416837c9d7eb894c776c59d', 'POST', '', '{"host":"127.0.0.1:25501","accept-encoding":"identity","content-length":"2","content-type":"application/json","x-github-event":"issues","x-github-delivery":"350659e9-24f4-4eb0-81fa-3e4c6c80db71","x-hub-signature-256":"sha256=e4ef1ea1dc8bf5b777e6e0a5cae1362ac7c1f35bfe538a397413432447a43f81"}', '\x7b7d');
INSERT INTO public.hookline_payloads VALUES ('evt_066416837e6fba40c3e726ed84', 'POST', '', '{"host":"127.0.0.1:25501","accept-encoding":"identity","content-length":"2","content-type":"application/json","x-github-event":"issues","x-github-delivery":"7a726d34-c911-46f4-9b9f-ddc79cb03d7b","x-hub-signature-256":"sha256=e4ef1ea1dc8bf5b777e6e0a5cae1362ac7c1f35bfe538a397413432447a43f81"}', '\x7b7d');
INSERT INTO public.hookline_payloads VALUES ('evt_0664168386519198852f461ce1', 'POST', '', '{"host":"127.0.0.1:25501","accept-encoding":"identity","content-length":"8","content-type":"application/json","x-github-event":"issues","x-github-delivery":"fee51b6c-28c4-4341-b555-30343c2db86d","x-hub-signature-256":"sha256=c860c00fa8132baa63b999f45366a47683896c3924ce3ce0b2e4301be99cd3f5"}', '\x7b226e223a20307d');
INSERT INTO public.hookline_payloads VALUES ('evt_06641683866048d919071fb95b', 'POST', '', '{"host":"127.0.0.1:25501","accept-encoding":"identity","content-length":"8","content-type":"application/json","x-github-event":"issues","x-github-delivery":"c903c83e-53f5-4fef-b7e1-7f57e2dbb2eb","x-hub-signature-256":"sha256=97eafdebba70e93f408e650cb0a1189c47793762daf3152c565e7912469dc699"}', '\x7b226e223a20317d');
INSERT INTO public.hookline_payloads VALUES ('evt_066416838676694fb0c93c0c82', 'POST', '', '{"host":"127.0.0.1:25501","accept-encoding":"identity","content-length":"8","content-type":"application/json","x-github-event":"issues","x-github-delivery":"8ecabcc4-f83b-4611-9232-cffbba2e3677","x-hub-signature-256":"sha256=bbc8893d9d42819fc6d582d4ab998ac2bd13dd40d7161737e2e70211efd41172"}', '\x7b226e223a20327d');
INSERT INTO public.hookline_payloads VALUES ('evt_06641683868a1f52a417eb3dc9', 'POST', '', '{"host":"127.0.0.1:25501","accept-encoding":"identity","content-length":"8","content-type":"application/json","x-github-event":"issues","x-github-delivery":"072d5710-fa28-41c5-bb3a-d9cc49e5036a","x-hub-signature-256":"sha256=36b3b4f696cfa58c90311dffc0cccb941e8eda320dd245abf887ee6cc041cd3d"}', '\x7b226e223a20337d');
INSERT INTO public.hookline_payloads VALUES ('evt_06641683869e4849fdc4982b1f', 'POST', '', '{"host":"127.0.0.1:25501","accept-encoding":"identity","content-length":"8","content-type":"application/json","x-github-event":"issues","x-github-delivery":"c76cc9bb-8050-41af-b134-380c6079babf","x-hub-signature-256":"sha256=7a9c53e28c5470cedd63ab35730c7f64f2fb79cea01aadd184b647403bdb1fb2"}', '\x7b226e223a20347d');
INSERT INTO public.hookline_refused VALUES (1, 'evt_066416837f69c08fe8daed089b', 'mistyped', 1798897718.4874885, 'signature does not match. Check that the secret equals the one set at the provider.', 833, 833, NULL, '/in/mistyped', 'POST', '', '{"host":"127.0.0.1:25501","accept-encoding":"identity","content-length":"17","content-type":"application/json","x-github-event":"issues","x-github-delivery":"93c35e56-3c26-47f8-9c3d-3f3f6c7d131d","x-hub-signature-256":"sha256=10564db7fce01c2aa7ed980ec3bfb1b1cfaad461566842c4c1db74cc5b803188"}', '\x7b2272656675736564223a20747275657d');
INSERT INTO public.hookline_replays VALUES (1, 'dead_letters', '{"destination":"replayed","search":"\"n\""}', '6', NULL, 2, false, 'operator', 1798897719.427935, 'running', 5, '10', false, 3, 2, 0, 0, '{"replayed":{"sent":3,"passed":true,"streak":0,"failure":""}}', NULL, 1798897720.9788382, 1798897725.7679212, NULL);
INSERT INTO public.hookline_version VALUES ('0001');
SELECT pg_catalog.setval('public.hookline_actions_id_seq', 3, true);
SELECT pg_catalog.setval('public.hookline_dead_letters_id_seq', 6, true);
SELECT pg_catalog.setval('public.hookline_deliveries_id_seq', 12, true);
SELECT pg_catalog.setval('public.hookline_expectations_id_seq', 2, true);
SELECT pg_catalog.setval('public.hookline_refused_id_seq', 1, true);
SELECT pg_catalog.setval('public.hookline_replays_id_seq', 1, true);
ALTER TABLE ONLY public.hookline_actions
    ADD CONSTRAINT hookline_actions_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.hookline_attempts
    ADD CONSTRAINT hookline_attempts_pkey PRIMARY KEY (delivery_id, number);
ALTER TABLE ONLY public.hookline_counts
    ADD CONSTRAINT hookline_counts_pkey PRIMARY KEY (minute, metric, subject);
ALTER TABLE ONLY public.hookline_dead_letters
    ADD CONSTRAINT hookline_dead_letters_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.hookline_deliveries
    ADD CONSTRAINT hookline_deliveries_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.hookline_events
    ADD CONSTRAINT hookline_events_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.hookline_expectations
    ADD CONSTRAINT hookline_expectations_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.hookline_gates
    ADD CONSTRAINT hookline_gates_pkey PRIMARY KEY (name);
ALTER TABLE ONLY public.hookline_marks
    ADD CONSTRAINT hookline_marks_pkey PRIMARY KEY (name);
ALTER TABLE ONLY public.hookline_notices
    ADD CONSTRAINT hookline_notices_pkey PRIMARY KEY (type, subject);
ALTER TABLE ONLY public.hookline_payloads
    ADD CONSTRAINT hookline_payloads_pkey PRIMARY KEY (event_id);
ALTER TABLE ONLY public.hookline_refused
    ADD CONSTRAINT hookline_refused_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.hookline_replays
    ADD CONSTRAINT hookline_replays_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.hookline_version
    ADD CONSTRAINT hookline_version_pkc PRIMARY KEY (version_num);
CREATE INDEX hookline_dead_letters_arrival ON public.hookline_dead_letters USING btree (state, delivery_id);
CREATE INDEX hookline_dead_letters_event ON public.hookline_dead_letters USING btree (event_id);
CREATE INDEX hookline_dead_letters_groups ON public.hookline_dead_letters USING btree (state, destination, reason, http_status, failed_at, type);
CREATE INDEX hookline_dead_letters_state ON public.hookline_dead_letters USING btree (state, id);
CREATE INDEX hookline_deliveries_event ON public.hookline_deliveries USING btree (event_id);
CREATE INDEX hookline_deliveries_order ON public.hookline_deliveries USING btree (order_key, id) WHERE (order_key IS NOT NULL);
CREATE INDEX hookline_deliveries_queue ON public.hookline_deliveries USING btree (state, destination, due_at, id);
CREATE INDEX hookline_deliveries_replay ON public.hookline_deliveries USING btree (replay_id, state) WHERE (replay_id IS NOT NULL);
CREATE INDEX hookline_events_correlation ON public.hookline_events USING btree (correlation, id) WHERE (correlation IS NOT NULL);
CREATE UNIQUE INDEX hookline_events_dedupe ON public.hookline_events USING btree (dedupe_key) WHERE (dedupe_key IS NOT NULL);
CREATE INDEX hookline_expectations_delay ON public.hookline_expectations USING btree (delay, source) WHERE (delay IS NOT NULL);
CREATE INDEX hookline_expectations_due ON public.hookline_expectations USING btree (state, deadline);
CREATE UNIQUE INDEX hookline_expectations_key ON public.hookline_expectations USING btree (correlation, type);
CREATE INDEX hookline_expectations_source ON public.hookline_expectations USING btree (source, state, id);
CREATE INDEX hookline_refused_source ON public.hookline_refused USING btree (source, running_size);
CREATE INDEX hookline_replays_state ON public.hookline_replays USING btree (state);
