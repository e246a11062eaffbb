"""Works out which columns a table publishes after all its schema changes, or why that is not known.

1. `declarations` answers what the database declares of the table. It reads the lake and the `ddl` file, and calls no
   database. `source_copy` is the one step that does: it copies the definition in `source` into the lake.
2. `layouts` cuts each shard's rows into runs that are read alike, and says how to read each column's JSON.
   `column_numbers` tells it which column a name stood for, where the database's catalog numbers them.
3. `evolution` joins the layouts into the published `fields`. It applies `rules`, which has a module for each kind of
   change that a column can go through.
"""
