CREATE SCHEMA IF NOT EXISTS main.demo COMMENT 'Generated tables to try things on';
USE main.demo;

CREATE TABLE IF NOT EXISTS customers COMMENT 'Generated' AS
SELECT value AS customer_id,
       concat('Customer ', CAST(value AS STRING)) AS name,
       CASE value % 7 WHEN 0 THEN 'BR' WHEN 1 THEN 'DE' WHEN 2 THEN 'IN' WHEN 3 THEN 'JP' ELSE 'US' END AS country
FROM range(1000);

-- Written in small files, so that OPTIMIZE has work to do once the property is unset.
CREATE TABLE IF NOT EXISTS orders COMMENT 'Generated' TBLPROPERTIES (delta.targetFileSize = '64kb') AS
SELECT value AS order_id,
       value * 7919 % 1000 AS customer_id,
       date_add(DATE '2026-01-01', CAST(value % 365 AS INT)) AS order_date,
       CAST(value * 104729 % 50000 / 100 AS DECIMAL(10, 2)) AS amount
FROM range(100000);

CREATE TABLE IF NOT EXISTS events PARTITIONED BY (kind) COMMENT 'Generated' AS
SELECT value AS event_id,
       value * 31 % 1000 AS customer_id,
       CASE value % 10 WHEN 0 THEN 'purchase' WHEN 1 THEN 'search' WHEN 2 THEN 'search' ELSE 'view' END AS kind
FROM range(20000);

CREATE TABLE IF NOT EXISTS orders_sandbox SHALLOW CLONE orders;
