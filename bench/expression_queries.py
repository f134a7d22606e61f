"""Short SQL queries, each of which spends most of its time in one function, aggregate or clause."""

QUERIES = {
    "date-trunc": """
        select date_trunc('hour', clicked_at) h, count(*), avg(duration_ms) from clicks group by 1 order by 1
    """,
    "split-part": "select split_part(referrer, '/', 3) h, count(*) from clicks group by 1 order by 2 desc, 1 limit 10",
    "lower-upper": "select lower(country) c, upper(device) d, count(*) from clicks group by 1, 2 order by 1, 2",
    "regexp-extract": """
        select regexp_extract(referrer, 'https://([a-z])', 1) s, count(*) from clicks group by 1 order by 1
    """,
    "case": """
        select case when duration_ms < 100 then 'fast' when duration_ms < 1000 then 'ok' else 'slow' end b, count(*)
        from clicks group by 1 order by 1
    """,
    "in-list": """
        select count(*), sum(duration_ms) from clicks where country in ('HG', 'XQ', 'AB', 'CD') and device <> 'mobile'
    """,
    "count": "select count(*) from clicks",
    "time-extremes": "select min(clicked_at), max(clicked_at) from clicks",
    "distinct": "select distinct country, device, status from clicks order by 1, 2, 3",
    "arg-max": "select country, arg_max(user_id, duration_ms), max(duration_ms) from clicks group by 1 order by 1",
    "quantile": "select device, quantile_cont(duration_ms, 0.99) from clicks group by 1 order by 1",
    "rollup": "select country, device, count(*) from clicks group by rollup(country, device) order by 1, 2",
    "filter-clause": """
        select country, count(*) filter (where status = 500), count(*) filter (where status = 404), avg(duration_ms)
        filter (where status = 200) from clicks group by 1 order by 1
    """,
    "strftime": "select strftime(clicked_at, '%Y-%m-%d') d, count(*) from clicks group by 1 order by 1",
    "concat": "select country || '-' || device k, count(*) from clicks group by 1 order by 1",
    "text-extremes": "select id4, min(id3), max(id3) from groupby group by 1 order by 1",
    "top-by-text": "select id3, id6, v3 from groupby order by id3 desc, v3 limit 100",
    "logarithm": "select id4, sum(ln(v3 + 1) * sqrt(v2)), avg(abs(v3 - 50)) from groupby group by 1 order by 1",
    "text-to-integer": "select cast(substr(id3, 3) as integer) % 10 r, count(*) from groupby group by 1 order by 1",
    "in-subquery": """
        select count(*) from orders where o_orderkey in (select l_orderkey from lineitem where l_quantity > 49)
    """,
    "scalar-subquery": "select count(*) from groupby where v3 > (select avg(v3) from groupby)",
    "union": """
        select k, count(*) from (select id1 k from groupby union all select id2 from groupby) group by 1 order by 1
    """,
    "distinct-counts": """
        select device, count(distinct country), count(distinct status), count(distinct referrer) from clicks group by
        1 order by 1
    """,
    "mode": "select id4, mode(v2) from groupby group by 1 order by 1",
    "bool-or": "select id4, bool_or(v3 > 99.999), stddev(v2) from groupby group by 1 order by 1",
    "time-parts": """
        select extract(hour from clicked_at) h, dayofweek(clicked_at) d, count(*) from clicks group by 1, 2 order by
        1, 2
    """,
    "ilike": "select count(*) from lineitem where l_comment ilike '%FINAL%' or length(l_comment) > 42",
    "date-difference": "select l_shipmode, avg(l_receiptdate - l_shipdate) from lineitem group by 1 order by 1",
    "replace": "select count(*), max(length(replace(url, 'https://', ''))) from clicks",
    "distinct-sum": "select id4, sum(distinct v2), avg(distinct v1) from groupby group by 1 order by 1",
    "distinct-list": "select id4, string_agg(distinct id2, ',' order by id2) from groupby group by 1 order by 1",
    "except": """
        select count(*) from (select id6 from groupby where v1 = 1 and v2 = 1 except select id6 from groupby where v1
        = 2 and v2 = 2)
    """,
    "not-exists": """
        select o_orderpriority, count(*) from orders where not exists (select 1 from lineitem where l_orderkey =
        o_orderkey and l_shipmode = 'AIR') group by 1 order by 1
    """,
    "left-join": """
        select o_orderstatus, count(l_orderkey) from orders left join lineitem on l_orderkey = o_orderkey and
        l_quantity > 45 group by 1 order by 1
    """,
    "rank": "select count(*) from (select rank() over (partition by id4 order by v3) r from groupby) where r <= 1000",
    "share": "select id4, sum(v1) / sum(sum(v1)) over () from groupby group by 1 order by 1",
    "greatest": "select id4, sum(greatest(v1, v2)), sum(least(v3, 50)) from groupby group by 1 order by 1",
    "coalesce": "select sum(coalesce(nullif(v1, 3), v2)), sum(if(v3 > 50, v1, v2)) from groupby",
    "power": "select id4, sum(pow(v3, 2)), avg(exp(-v3 / 100)) from groupby group by 1 order by 1",
    "numeric-casts": """
        select sum(cast(v2 as double) / v1), sum(cast(v3 as integer)), sum(cast(v3 as decimal(10, 2))) from groupby
    """,
    "integer-division": "select id6 // 1000 k, count(*) from groupby group by 1 order by 1",
    "bitwise-and": "select (id6 + v2) // 1000 k, sum(id6 & v2) from groupby group by 1 order by 1",
    "interval": "select date_trunc('day', clicked_at + interval 8 hour) d, count(*) from clicks group by 1 order by 1",
    "epoch": "select floor(epoch(clicked_at) / 300) b, count(*) from clicks group by 1 order by 1",
    "time-bucket": "select time_bucket(interval 5 minute, clicked_at) b, count(*) from clicks group by 1 order by 1",
    "date-cast": "select cast(clicked_at as date) d, count(*) from clicks group by 1 order by 1",
    "date-diff": "select sum(date_diff('day', l_shipdate, l_receiptdate)) from lineitem",
    "md5": "select count(*) from orders where md5(o_comment) like '00%'",
    "regexp-matches": "select count(*) from lineitem where regexp_matches(l_comment, 'fin[a-z]+ (dep|req)')",
    "regexp-replace": "select max(regexp_replace(o_comment, '[aeiou]+', '', 'g')) from orders",
    "unnest": """
        select w, count(*) from (select unnest(string_split(o_comment, ' ')) w from orders) where w <> '' group by 1
        order by 2 desc, 1 limit 10
    """,
    "column-comparison": """
        select count(*) from lineitem where l_shipdate between l_commitdate and l_receiptdate and l_shipmode <>
        l_shipinstruct
    """,
    "offset": """
        select l_orderkey, l_extendedprice from lineitem order by l_extendedprice desc, l_orderkey limit 10 offset
        100000
    """,
    "integer-to-text": """
        select cast(id6 as varchar) || 'x' k, count(*) from groupby group by 1 order by 2 desc, 1 limit 5
    """,
    "text-range": "select count(*) from groupby where id6 not in (1, 2, 3, 500, 700) and id3 > 'id0000050000'",
    "having": "select count(*) from (select user_id from clicks group by 1 having count(*) > 20)",
}
