"""kombu's Redis transport, with fewer connections: small plans allow twenty in all."""

from typing import Any

from kombu.transport import redis


class Channel(redis.Channel):
    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.client.connection_pool.disconnect()  # the one that it has pinged with, which a publisher never uses again


class Transport(redis.Transport):
    Channel = Channel
