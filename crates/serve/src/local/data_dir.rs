//! The data directory, and the user that the stores run as.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, chown};
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::unistd::{Uid, User};

pub struct DataDir {
    path: PathBuf,
    /// Postgres refuses to run as root, so root runs both stores as this user.
    pub store_user: Option<(u32, u32)>,
    _lock: File,
}

/// A store's own directory, by a name that its user can open.
pub struct StoreDir {
    pub name: PathBuf,
    _handle: Option<File>,
}

fn default_path() -> anyhow::Result<PathBuf> {
    if Uid::effective().is_root() {
        return Ok("/var/lib/toolgate".into());
    }
    Ok(toolgate_host::user::base_dir("XDG_DATA_HOME", ".local/share")?.join("toolgate"))
}

fn unprivileged_user() -> anyhow::Result<(u32, u32)> {
    let user = ["postgres", "nobody"].into_iter().find_map(|name| User::from_name(name).ok()?);
    let user =
        user.context("Postgres can't run as root, and there is no user `postgres` or `nobody`")?;
    Ok((user.uid.as_raw(), user.gid.as_raw()))
}

impl DataDir {
    pub fn open(path: Option<PathBuf>) -> anyhow::Result<Self> {
        let path = path.map_or_else(default_path, Ok)?;
        let is_root = Uid::effective().is_root();
        let creating = DirBuilder::new()
            .recursive(true)
            .mode(if is_root { 0o711 } else { 0o700 })
            .create(&path);
        let opening = creating
            .and_then(|()| Ok((fs::canonicalize(&path)?, File::create(path.join("lock"))?)));
        let (path, lock) = opening
            .with_context(|| format!("cannot use {} as the data directory", path.display()))?;
        match lock.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => bail!(
                "another `toolgate up` is using {}; stop it, or choose another --data-dir",
                path.display()
            ),
            Err(TryLockError::Error(error)) => {
                return Err(error).context("cannot lock the data directory");
            }
        }
        let store_user = match fs::metadata(path.join("postgres")) {
            _ if !is_root => None,
            Ok(existing) if existing.uid() != 0 => Some((existing.uid(), existing.gid())),
            _ => Some(unprivileged_user()?),
        };
        Ok(Self { path, store_user, _lock: lock })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Makes the directory if it is missing, and gives it to the stores' user.
    pub fn store_dir(&self, name: &str) -> anyhow::Result<StoreDir> {
        let path = self.path.join(name);
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&path)
            .with_context(|| format!("cannot make {}", path.display()))?;
        let Some(user) = self.store_user else { return Ok(StoreDir { name: path, _handle: None }) };
        give(&path, user)
            .with_context(|| format!("cannot hand {} to the stores' user", path.display()))?;
        let can_enter = |dir: &Path| {
            fs::metadata(dir).is_ok_and(|found| found.mode() & 0o001 != 0 || found.uid() == user.0)
        };
        if self.path.ancestors().all(can_enter) {
            return Ok(StoreDir { name: path, _handle: None });
        } else if !cfg!(target_os = "linux") {
            bail!(
                "the stores' user can't enter {}; choose another --data-dir",
                self.path.display()
            );
        }
        // Under a directory that only root can enter, the child is handed the open directory instead.
        let handle = File::open(&path)?;
        fcntl(&handle, FcntlArg::F_SETFD(FdFlag::empty()))?;
        Ok(StoreDir {
            name: format!("/proc/self/fd/{}", handle.as_raw_fd()).into(),
            _handle: Some(handle),
        })
    }
}

/// Goes on down only while it finds what root owns, as in a directory that root has copied.
pub fn give(path: &Path, (uid, gid): (u32, u32)) -> std::io::Result<()> {
    let found = fs::symlink_metadata(path)?;
    if found.uid() == uid || found.is_symlink() {
        return Ok(());
    }
    if found.is_dir() {
        fs::read_dir(path)?.try_for_each(|entry| give(&entry?.path(), (uid, gid)))?;
    }
    chown(path, Some(uid), Some(gid))
}
