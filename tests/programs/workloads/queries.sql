CREATE TABLE item(id INTEGER PRIMARY KEY, kind INTEGER, body TEXT);
WITH RECURSIVE n(i) AS (VALUES(1) UNION ALL SELECT i + 1 FROM n WHERE i < 20000)
INSERT INTO item SELECT i, i * 7919 % 101, printf('%d:%.*c', i * 31 % 997, i % 700, 'x') FROM n;
CREATE INDEX by_body ON item(body);
UPDATE item SET body = body || body WHERE id % 3 = 0;
DELETE FROM item WHERE id % 5 = 0;
VACUUM;
SELECT kind, count(*), hex(sha3(group_concat(body))) FROM item GROUP BY kind;
SELECT count(*) FROM item;
PRAGMA integrity_check;
