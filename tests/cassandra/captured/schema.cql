CREATE TABLE every_type (
    id uuid PRIMARY KEY,
    a_ascii ascii, a_bigint bigint, a_blob blob, a_boolean boolean, a_date date, a_decimal decimal, a_double double,
    a_duration duration, a_float float, a_inet inet, a_int int, a_smallint smallint, a_text text, a_time time,
    a_timestamp timestamp, a_timeuuid timeuuid, a_tinyint tinyint, a_varint varint,
    a_list list<int>, a_set set<text>, a_map map<text, int>, by_number map<int, text>,
    a_tuple tuple<int, text>,
    frozen_list frozen<list<int>>, frozen_set frozen<set<text>>, frozen_map frozen<map<text, int>>,
    nested list<frozen<list<timestamp>>>
) WITH cdc = true;

CREATE TABLE readings (
    site text, day date, at timestamp, n int, label text static, v int, w text, tags set<text>,
    PRIMARY KEY ((site, day), at, n)
) WITH CLUSTERING ORDER BY (at DESC, n ASC) AND cdc = true;

CREATE TABLE bounds (
    k int, a timeuuid, b blob, c date, d time, e decimal, f inet, g boolean, h double, i text, v int,
    PRIMARY KEY (k, a, b, c, d, e, f, g, h, i)
) WITH cdc = true;
