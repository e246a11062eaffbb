"""The monitor beside a real connector and a real consumer."""

from contextlib import closing

from tests.monitor.watching import Receiver, findings
from tests.real.connectors.pipeline import Pipeline, writing
from tests.real.connectors.shop import Shop


def test_writes_raise_nothing_and_a_paused_connector_and_an_unlogged_delete_do(servers, connect, tmp_path):
    shop = Shop(servers("mariadb"))
    shop.orders(300)
    with closing(Pipeline(shop, tmp_path, connect)) as pipeline, closing(Receiver()) as hook:
        pipeline.add("orders")
        pipeline.capture()
        pipeline.run("snapshot", "orders")
        pipeline.table("marks", topics=[pipeline.topic("marks")], snapshot="none")
        pipeline.configure(connect={"url": connect.url})

        def found(**settings):
            pipeline.configure(monitor={"late_after": "0s"} | settings)
            return {(finding["probe"], finding["kind"]) for finding in findings(pipeline)}

        def catch_up():
            [(second,)] = shop.run("SELECT UNIX_TIMESTAMP()")  # the binlog has no finer time
            pipeline.wait(lambda: shop.run(f"SELECT UNIX_TIMESTAMP() > {second}")[0][0], "a later second")
            pipeline.drain()

        # With no allowance for delay, rows on their way are late; but none of them may be called lost.
        with writing(shop, range(290, 311)):
            for _ in range(3):
                assert {kind for _, kind in found()} <= {"late"}
                catch_up()
        pipeline.drain()
        assert not found(webhooks=[hook.url])

        connect.request("PUT", f"/connectors/{pipeline.prefix}/pause").raise_for_status()
        state = f"/connectors/{pipeline.prefix}/status"
        connect.wait(lambda: connect.request("GET", state).json()["tasks"][0]["state"] == "PAUSED", "pause")
        assert found(webhooks=[hook.url]) == {("connector", "late")}
        pipeline.configure(connect=None)  # its heartbeats tell as well
        silence = {"silent_after": "0s", "webhooks": [hook.url]}
        assert found(**silence) == {("connector", "late")}
        connect.request("PUT", f"/connectors/{pipeline.prefix}/resume").raise_for_status()
        pipeline.drain()
        assert not found(webhooks=[hook.url])

        shop.run("SET sql_log_bin = 0", "DELETE FROM orders WHERE id = 7")
        assert not found(webhooks=[hook.url])
        catch_up()
        assert found(webhooks=[hook.url]) == {("counts", "lost")}
        pipeline.run("verify", "--repair", "--table", "orders", "--settle", "0s", status=None)
        assert not found(webhooks=[hook.url])
        pipeline.assert_equal("orders")
        silent = f"Connector {pipeline.prefix} is not delivering"
        assert hook.events() == [
            ("raised", silent, ["marks", "orders"]),
            ("cleared", silent, ["marks", "orders"]),
            ("raised", "Rows are lost", ["orders"]),
            ("cleared", "Rows are lost", ["orders"]),
        ]
