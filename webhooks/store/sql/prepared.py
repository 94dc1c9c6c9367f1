"""Statements on the way of every event, compiled once and handed straight to the driver.

SQLAlchemy's own execution costs more than SQLite takes to run them. Rows come back as plain tuples.
"""

from typing import Any

import sqlalchemy as sa


class Prepared:
    def __init__(self, statement: sa.ClauseElement) -> None:
        self._statement = statement
        self._compiled: dict[str, tuple[str, list[str] | None, dict[str, Any], dict[str, Any]]] = {}

    def __call__(self, connection: sa.Connection, values: dict[str, Any]) -> Any:
        """Returns the driver's cursor."""
        dialect = connection.dialect
        sql, order, fixed, converters = self._compiled.get(dialect.name) or self._compile(dialect)
        values = fixed | values
        for name, convert in converters.items():
            values[name] = convert(values[name], dialect)
        driver: Any = connection.connection.driver_connection
        if order is None:  # PostgreSQL, which would otherwise send bodies as hex
            return driver.execute(sql, values, binary=True)
        return driver.execute(sql, [values[name] for name in order])

    def _compile(self, dialect: sa.Dialect) -> tuple[str, list[str] | None, dict[str, Any], dict[str, Any]]:
        compiled: Any = self._statement.compile(dialect=dialect)
        binds = {name: bind for bind, name in compiled.bind_names.items()}
        fixed = {name: bind.effective_value for name, bind in binds.items() if not bind.required}
        converters = {n: b.type.process_bind_param for n, b in binds.items() if isinstance(b.type, sa.TypeDecorator)}
        self._compiled[dialect.name] = (compiled.string, compiled.positiontup, fixed, converters)
        return self._compiled[dialect.name]
