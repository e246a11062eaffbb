CREATE DATABASE shop;
USE shop;

CREATE TABLE customers (
  id INT PRIMARY KEY AUTO_INCREMENT,
  name VARCHAR(80) NOT NULL,
  joined_at DATETIME(3) NOT NULL
);
CREATE TABLE orders (
  id BIGINT PRIMARY KEY AUTO_INCREMENT,
  customer_id INT NOT NULL,
  status ENUM('new', 'paid', 'shipped') NOT NULL,
  total DECIMAL(10, 2) NOT NULL,
  placed_at TIMESTAMP(6) NOT NULL
);
INSERT INTO customers (name, joined_at) VALUES ('customer 1', NOW(3)), ('customer 2', NOW(3));
INSERT INTO orders (customer_id, status, total, placed_at) VALUES (1, 'new', 19.90, NOW(6)), (2, 'paid', 5, NOW(6));

-- The sample writes, by the server's own scheduler.
CREATE EVENT sign_up ON SCHEDULE EVERY 10 SECOND DO
  INSERT INTO customers (name, joined_at) VALUES (CONCAT('customer ', FLOOR(RAND() * 1000000)), NOW(3));
CREATE EVENT place ON SCHEDULE EVERY 1 SECOND DO
  INSERT INTO orders (customer_id, status, total, placed_at)
  SELECT id, 'new', ROUND(RAND() * 200, 2), NOW(6) FROM customers ORDER BY id DESC LIMIT 3;
CREATE EVENT pay ON SCHEDULE EVERY 1 SECOND DO
  UPDATE orders SET status = 'paid' WHERE status = 'new' ORDER BY id DESC LIMIT 2;
CREATE EVENT ship ON SCHEDULE EVERY 5 SECOND DO
  UPDATE orders SET status = 'shipped' WHERE status = 'paid' ORDER BY id DESC LIMIT 8;
CREATE EVENT cancel ON SCHEDULE EVERY 3 SECOND DO
  DELETE FROM orders WHERE status = 'new' ORDER BY id DESC LIMIT 1;

CREATE USER sample_debezium IDENTIFIED BY 'sample-debezium';
GRANT SELECT, RELOAD, SHOW DATABASES, REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO sample_debezium;
CREATE USER sample_reader IDENTIFIED BY 'sample-reader';
GRANT SELECT ON shop.* TO sample_reader;
GRANT REPLICATION CLIENT ON *.* TO sample_reader;
