-- Writes duckdb.parquet: duckdb < duckdb.sql
COPY (
  SELECT 7::INTEGER AS id, '北京' AS city, 1.50::DECIMAL(9, 2) AS price, 0.1::FLOAT AS ratio,
    18446744073709551615::UBIGINT AS big, true AS ok, DATE '9999-12-31' AS day,
    TIMESTAMP '1969-12-31 23:59:59.25' AS seen, TIMESTAMPTZ '2020-01-02 03:04:05+08' AS sent, TIME '12:30:00.5' AS clock,
    INTERVAL '14 months 3 days 2 seconds' AS span, UUID '01234567-89ab-cdef-0123-456789abcdef' AS uuid,
    ['a"', NULL] AS tags, {'user': {'id': 5, 'score': 'nan'::DOUBLE}, 'on': [DATE '2020-01-02']} AS req,
    MAP {'k': 1, 'x.y': 2} AS counts
  UNION ALL BY NAME SELECT 8 AS id, '' AS city, []::VARCHAR[] AS tags
) TO 'duckdb.parquet' (COMPRESSION uncompressed);
