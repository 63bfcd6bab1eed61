-- Fills, indexes, joins, updates and thins an in-memory database.
CREATE TABLE customers(id INTEGER PRIMARY KEY, name TEXT);
CREATE TABLE orders(id INTEGER PRIMARY KEY, customer INTEGER, note TEXT, amount INTEGER);
WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 5000)
INSERT INTO customers SELECT i, printf('customer-%x', i * 2654435761) FROM n;
WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 60000)
INSERT INTO orders
SELECT i, 1 + i * 7919 % 5000, printf('%x-%.*c', i * 40503 % 65521, 10 + i % 150, 'x'), i % 997
FROM n;
CREATE INDEX orders_by_note ON orders(note);
SELECT 'joined=' || sum(length(notes)) FROM (
    SELECT group_concat(upper(note)) AS notes
    FROM orders JOIN customers ON customers.id = customer GROUP BY name);
UPDATE orders SET note = replace(note, 'xx', 'y') || amount WHERE id % 3 = 0;
DELETE FROM orders WHERE id % 5 = 0;
SELECT 'json=' || length(json_group_array(json_object('note', note, 'amount', amount))) FROM orders;
SELECT 'distinct=' || count(DISTINCT substr(note, 1, 8)) FROM orders;
