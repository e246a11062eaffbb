"""An export, a scan or a repair that has begun. Each key is read as it is at that moment."""


class Reading:
    def __init__(self, kind, database, keys, load=None):
        self.kind, self.load = kind, load
        self.began_ms, self.columns = database.now, database.columns
        self.rows, self.missing = {}, []
        self._database, self._unread = database, keys

    def read(self, keys):
        rows = self._database.rows
        self.rows |= {id: rows[id] for id in keys if id in rows}
        self.missing += [id for id in keys if id not in rows]
        self._unread = [id for id in self._unread if id not in keys]

    def read_the_rest(self):
        self.read(self._unread)
