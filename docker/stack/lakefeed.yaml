lake: /lake
kafka:
  bootstrap.servers: kafka:9092
metastore: thrift://metastore:9083
ingest:
  interval: 10s
defaults:
  database: shop
  topics: ["shop.shop.{table}"]
  source: mysql://sample_reader:${READER_PASSWORD}@mysql:3306/shop/{table}
  live: true
  heal: true
tables:
  customers:
  orders:
    mode: history
