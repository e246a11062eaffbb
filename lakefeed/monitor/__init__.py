"""Compares source, Kafka and lake, and reports where each table stands.

`runner.py` runs the `probes/` in rounds, keeps their findings in the lake (`memory.py`) and sends them to webhooks
(`alerts.py`). `status.py` joins those findings with what the lake and Kafka show now (`readings.py`), for the `status`
command and for `web/`. Nothing here changes a table.
"""
