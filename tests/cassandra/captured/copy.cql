CREATE TYPE place (name text, zip int);

CREATE TABLE copied (
    id int, day date, z_static text static, note text, amount decimal, at timestamp, flag boolean, bytes blob,
    ratio double, span duration, clock time, ip inet, items list<text>, scores map<inet, timestamp>,
    pair tuple<int, text, date>, home frozen<place>, ids set<uuid>,
    PRIMARY KEY (id, day)
);
