//! The two pools, and migrations. The tenant pool is private: it is reached only through a
//! transaction that row-level security confines to one organization.

use std::time::Duration;

use sqlx::migrate::Migrator;
use sqlx::postgres::{PgConnectOptions, PgPoolOptions};
use sqlx::{AssertSqlSafe, ConnectOptions, Connection, PgConnection, PgPool, Postgres};
use toolgate_core::ids::OrgId;

use crate::Result;

pub(crate) type Transaction = sqlx::Transaction<'static, Postgres>;

pub const NAME: &str = "toolgate";
pub const OWNER_ROLE: &str = "toolgate_owner";
pub const TENANT_ROLE: &str = "toolgate_tenant";
pub const JOBS_ROLE: &str = "toolgate_jobs";

const CONNECTIONS_PER_POOL: u32 = 12;
const ACQUIRE_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Database {
    tenant: PgPool,
    jobs: PgPool,
}

fn options(url: &str) -> sqlx::Result<PgConnectOptions> {
    // Planning over many partitions can look costly enough to compile, which takes far longer.
    Ok(url.parse::<PgConnectOptions>()?.disable_statement_logging().options([("jit", "off")]))
}

impl Database {
    /// Connects on first use.
    pub fn new(tenant_url: &str, jobs_url: &str) -> sqlx::Result<Self> {
        let pool = |url| {
            let pool = PgPoolOptions::new().max_connections(CONNECTIONS_PER_POOL);
            options(url)
                .map(|options| pool.acquire_timeout(ACQUIRE_TIMEOUT).connect_lazy_with(options))
        };
        Ok(Self { tenant: pool(tenant_url)?, jobs: pool(jobs_url)? })
    }

    pub(crate) async fn within(&self, org: OrgId) -> Result<Transaction> {
        let mut transaction = self.tenant.begin().await?;
        sqlx::query!("select set_config('app.org_id', $1, true)", org.to_string())
            .fetch_one(&mut *transaction)
            .await?;
        Ok(transaction)
    }

    /// For signing in, looking up a key, and jobs: the only work that crosses organizations.
    pub(crate) fn across_tenants(&self) -> &PgPool {
        &self.jobs
    }

    /// Why the service must not run as these roles, if it mustn't.
    pub async fn unsafe_role(&self) -> sqlx::Result<Option<String>> {
        for (pool, role, setting) in [
            (&self.tenant, TENANT_ROLE, "TOOLGATE_DATABASE_URL"),
            (&self.jobs, JOBS_ROLE, "TOOLGATE_JOBS_DATABASE_URL"),
        ] {
            // A role can become any that it is a member of, so all of those count.
            let rights = sqlx::query!(
                r#"select current_user::text as "name!", bool_or(rolsuper or rolbypassrls) as "bypasses!", bool_or(rolname::text = $1) as "is_expected!",
                       bool_or(rolname::text = any($2) and rolname::text <> $1) as "has_more!"
                   from pg_roles where pg_has_role(oid, 'member')"#,
                role,
                &[OWNER_ROLE, JOBS_ROLE] as _,
            );
            let rights = rights.fetch_one(pool).await?;
            let faults = [
                (rights.bypasses, "bypasses row-level security"),
                (rights.has_more, "has the rights of a more powerful role"),
                (!rights.is_expected, "lacks the rights that it needs"),
            ];
            if let Some((_, fault)) = faults.into_iter().find(|(applies, _)| *applies) {
                return Ok(Some(format!(
                    "{setting} connects as {}, which {fault}; use {role}",
                    rights.name
                )));
            }
        }
        Ok(None)
    }

    pub(crate) async fn ping(&self) -> Result<()> {
        self.tenant.acquire().await?.ping().await?;
        Ok(self.jobs.acquire().await?.ping().await?)
    }
}

pub(crate) async fn connect(url: &str) -> sqlx::Result<PgConnection> {
    options(url)?.connect().await
}

pub(crate) fn migrator() -> Migrator {
    let mut migrator = sqlx::migrate!();
    // During an upgrade, a replica of the earlier release may still restart.
    migrator.set_ignore_missing(true);
    migrator
}

/// Applies the migrations that are missing. Several replicas may do so at once.
pub async fn migrate(owner_url: &str) -> sqlx::Result<()> {
    let mut connection = connect(owner_url).await?;
    migrator().run(&mut connection).await?;
    connection.close().await
}

/// Makes the database and its roles where they are missing, and sets the roles' passwords.
pub async fn provision(superuser_url: &str, passwords: &[(&str, &str); 3]) -> sqlx::Result<()> {
    let mut connection = connect(superuser_url).await?;
    for (role, password) in passwords {
        let exists = sqlx::query_scalar!(
            "select exists (select from pg_roles where rolname::text = $1)",
            role
        );
        let verb =
            if exists.fetch_one(&mut connection).await? == Some(true) { "alter" } else { "create" };
        run_formatted(
            &mut connection,
            &format!("{verb} role %I login password %L"),
            role,
            password,
        )
        .await?;
    }
    let exists = sqlx::query_scalar!(
        "select exists (select from pg_database where datname::text = $1)",
        NAME
    );
    if exists.fetch_one(&mut connection).await? != Some(true) {
        run_formatted(&mut connection, "create database %I owner %I", NAME, OWNER_ROLE).await?;
    }
    connection.close().await
}

/// These statements take no parameters, so Postgres is asked to quote them first.
async fn run_formatted(
    connection: &mut PgConnection,
    template: &str,
    first: &str,
    second: &str,
) -> sqlx::Result<()> {
    let formatting = sqlx::query_scalar!(
        r#"select format($1, $2::text, $3::text) as "sql!""#,
        template,
        first,
        second
    );
    let statement = formatting.fetch_one(&mut *connection).await?;
    sqlx::raw_sql(AssertSqlSafe(statement)).execute(connection).await.map(drop)
}
