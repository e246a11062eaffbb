"""The types and the DDL of PostgreSQL."""

from lakefeed.connectors.ddl.dialect import DdlDialect, TypeName
from lakefeed.connectors.ddl.sqltext import STANDARD_NAME, STANDARD_TEXT, TEXT_WITH_ESCAPES, Token, token_pattern
from lakefeed.model.types import Kind, Type, decimal_type


class PostgresDdl(DdlDialect):
    name = "postgres"
    title = "PostgreSQL"
    type_names = {
        "boolean": "boolean=bool",
        "int16": "smallint=int2=smallserial=serial2",
        "int32": "integer=int=int4=serial=serial4",
        "int64": "bigint=int8=bigserial=serial8, oid",
        "float": "real=float4",
        "double": "double precision=float8=float",
        "decimal": "numeric=decimal=dec, money",
        "binary": "bit, varbit=bit varying, bytea",
        "date": "date",
        "datetime": "timestamp=timestamp without time zone",
        "instant": "timestamptz=timestamp with time zone",
        "time": "time=time without time zone",
        "text": "char=character=bpchar=nchar, varchar=character varying=char varying, text, citext, name, enum, "
        "timetz=time with time zone, interval, uuid, json, jsonb, jsonpath, xml, inet, cidr, macaddr, macaddr8, "
        "int4range, int8range, numrange, tsrange, tstzrange, daterange, int4multirange, int8multirange, "
        "nummultirange, tsmultirange, tstzmultirange, datemultirange, range, geometry, geography, point, line, lseg, "
        "box, path, polygon, circle, hstore, ltree, tsvector, tsquery, pg_lsn, vector, halfvec, sparsevec",
    }

    token_pattern = token_pattern(
        skip=r"(?:--|\\)[^\n]*",  # A backslash starts a command of psql's.
        name=STANDARD_NAME,
        escaped=rf"[eE]{TEXT_WITH_ESCAPES}",
        text=STANDARD_TEXT,
        dollars=r"(?P<tag>\$\w*\$).*?(?:(?P=tag)|\Z)",
    )
    constraint_starts = (*DdlDialect.constraint_starts, "EXCLUDE USING", "EXCLUDE (", "NOT NULL")
    certain_signs = r"::\w|\bALTER TABLE ONLY\b|\bpg_catalog\b|\bTABLE public\.|\bCREATE (TYPE|DOMAIN|EXTENSION)\b"
    likely_signs = (
        r"\w\"?\s+((big|small)serial|timestamptz|timetz|bytea|jsonb|uuid|inet|money|interval|citext)\b|\w\)?\[\]"
        r"|\bTIME ZONE\b|\bAS IDENTITY\b|\bcharacter varying\b|\bREPLICA IDENTITY\b|[(,]\s*\""
    )

    def identifier(self, token: Token) -> str:
        return token.value.lower() if token.kind == "word" else token.value

    def sized_type(self, declared: str, kind: Kind, spelled: TypeName) -> tuple[str, Type]:
        if declared == "money":
            return declared, decimal_type(19, 2)
        return super().sized_type(declared, kind, spelled)


POSTGRES_DDL = PostgresDdl()
