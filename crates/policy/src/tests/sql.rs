use crate::condition::sql::Database;

fn assert_all(database: Database, expected: Option<bool>, statements: &[&str]) {
    let wrong = statements.iter().filter(|sql| database.reads_only(sql) != expected);
    assert_eq!(Vec::from_iter(wrong.map(|sql| (sql, database.reads_only(sql)))), [], "{database}");
}

#[test]
fn a_lock_needs_no_with_in_mssql() {
    let locking = ["select * from orders o (tablockx)", "select * from orders holdlock"];
    assert_all(Database::MsSql, None, &locking);
}

#[test]
fn every_dialect_tells_reads_from_writes() {
    for database in Database::ALL.iter().copied() {
        assert_all(
            database,
            Some(true),
            &[
                "select a, count(*), sum(b) over (partition by a) from t join u on t.id = u.id group by a order by 2 desc;",
                "WITH r AS (SELECT 1 AS n) SELECT coalesce(n, 0) FROM r UNION ALL SELECT 2; SELECT 3 -- delete from t",
                "select 'a; drop table t', case when a in (select b from u) then cast(a as int) end from t /* update */",
            ],
        );
        assert_all(
            database,
            Some(false),
            &[
                "select 1; delete from t",
                "insert into t select * from u",
                "update t set a = 1",
                "drop table t",
                "create table u as select * from t",
                "select * into u from t",
            ],
        );
        assert_all(
            database,
            None,
            &[
                "",
                ";",
                "selec 1",
                "select wipe()",
                "select * from wipe(1)",
                "select mine.lower(a) from t",
                "select 1 -- a\r; drop table t",
            ],
        );
    }
}

#[test]
fn each_databases_own_ways_to_write_are_seen() {
    assert_all(
        Database::Postgres,
        Some(true),
        &[
            "explain delete from t",
            "explain analyze select 1",
            "show search_path",
            "select (home).city, t.lo_revenue, t.pg_version, c.relname from t, pg_catalog.pg_class c",
            "select now() - interval '1 day', a::text, b->>'c' from t",
        ],
    );
    assert_all(
        Database::Postgres,
        Some(false),
        &[
            "with gone as (delete from t returning *) select * from gone",
            "select * from (with u as (update t set a = 1 returning *) select * from u) v",
            "explain analyze delete from t",
            "explain (format json, analyze) update t set a = 1",
            "select * from t for update",
            "select * from (select * from t for share) u",
            "set role admin",
            "copy t to '/tmp/t'",
            "call wipe()",
            "commit; select 1",
        ],
    );
    assert_all(
        Database::Postgres,
        None,
        &[
            "select pg_terminate_backend(1)",
            "select nextval('s')",
            "select 1 order by set_config('a', 'b', false)",
            r"select 'a\'; delete from t; --'",
        ],
    );
    assert_all(Database::MySql, Some(false), &["select @a := 1", "replace into t values (1)"]);
    assert_all(
        Database::MySql,
        None,
        &["select 1 /*!; delete from t */", "select sleep(9)", "select load_file('/etc/passwd')"],
    );
    for (database, sql) in [
        (Database::Postgres, "select (1).pg_terminate_backend"),
        (Database::Postgres, "select n.pg_terminate_backend from unnest(array[1]) n"),
        (Database::Snowflake, "show warehouses ->> drop table t"),
        (Database::MySql, "show index from t where wipe(1)"),
        (Database::MySql, "select * from t into outfile '/tmp/t'"),
        (Database::MySql, "select * from t lock in share mode"),
        (Database::MySql, "select 1 --1; delete from t"),
        (Database::Sqlite, "pragma journal_mode = off"),
        (Database::Sqlite, "attach database 'a' as a"),
        (Database::Sqlite, "select load_extension('a')"),
        (Database::Sqlite, "select 1 end; delete from t"),
        (Database::MsSql, "select 1 shutdown"),
        (Database::MsSql, "select 1 delete t"),
        (Database::MsSql, "select * from t with (updlock)"),
        (Database::MsSql, "select * from openrowset('a', 'b', 'delete from t')"),
        (Database::MsSql, "select next value for s"),
        (Database::Snowflake, "select s.nextval"),
        (Database::Snowflake, "select system$cancel_all_queries(1)"),
        (Database::BigQuery, "export data options (uri = 'gs://a/*') as select 1"),
        (Database::BigQuery, "select * from external_query('a', 'delete from t')"),
    ] {
        assert_ne!(database.reads_only(sql), Some(true), "{sql}");
    }
}

/// The parser backtracks, so without a bound each of these would take years, or the stack.
#[test]
fn nesting_and_length_end_in_an_answer() {
    let nested =
        |open: &str, close: &str| format!("select {}1{}", open.repeat(60), close.repeat(60));
    for database in Database::ALL.iter().copied() {
        for open in [
            "(",
            "cast(",
            "case ",
            "position(",
            "not (",
            "array[",
            "(select ",
            "extract(",
            "interval ",
            "trim(",
            "substring(",
            "ceil(",
            "a.b(",
            "* from (",
            "struct(",
            "convert(",
            "exists(",
        ] {
            assert_eq!(database.reads_only(&nested(open, " ,")), None, "{open}");
        }
        assert_eq!(database.reads_only(&format!("select 1{}", "+1".repeat(4900))), Some(true));
        assert_eq!(
            database.reads_only(&format!("select 1{}", " union select 1".repeat(3300))),
            Some(true)
        );
        assert_eq!(database.reads_only(&format!("select 1{}", "+1".repeat(5100))), None);
    }
}
