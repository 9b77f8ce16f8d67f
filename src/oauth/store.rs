//! Persists the login of one server. The storage format, version 1:
//!
//! ```text
//! DATA_DIR/oauth/HASH.json   the members of `Stored` and `Client`, and "version": 1; mode 0600
//! DATA_DIR/oauth/HASH.lock   locked during a change; contains the server's name, or nothing
//! ```
//!
//! HASH covers the server's name and URL, so tokens are not reused after the URL changes. With
//! `oauth.perUser`, it also covers the name of any user but the owner.

use super::unsaved;
use crate::codec::json::Raw;
use crate::codec::url::Url;
use crate::object;
use crate::os::files;
use crate::util::cancel::Cancel;
use crate::util::error::{Error, Result};
use crate::util::ids::compute_short_hash;
use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

const VERSION: u64 = 1;

const LOCK_POLL_INTERVAL: Duration = Duration::from_millis(20);

/// An empty string represents an unknown value.
#[derive(Clone, Default, PartialEq)]
pub struct StoredLogin {
    pub client: Client,
    pub token_url: String,
    pub resource: String,
    pub access_token: String,
    pub refresh_token: String,
    /// The Unix time at which to refresh, shortly before the access token expires.
    pub renew_at: Option<u64>,
    /// The granted scopes, plus the scopes that the server has requested since.
    pub scope: String,
}

#[derive(Clone, Default, PartialEq)]
pub struct Client {
    pub issuer: String,
    pub id: String,
    pub secret: String,
    pub auth_method: String,
    /// The redirect URI of the dynamic client registration, or empty.
    pub redirect_uri: String,
}

pub struct Store {
    path: PathBuf,
    server_name: String,
}

/// An exclusive write lock on a `Store`, across threads and processes.
pub struct StoreGuard<'a> {
    store: &'a Store,
    lock_file: Arc<File>,
}

impl Store {
    pub fn new(data_dir: &Path, name: &str, url: &Url, user: Option<&str>) -> Store {
        let suffix = user.map_or_default(|user| format!("\0{user}"));
        let hash = compute_short_hash(format!("{name}\0{}{suffix}", url.as_uri()).as_bytes(), 16);
        Store {
            path: data_dir.join("oauth").join(hash).with_extension("json"),
            server_name: name.into(),
        }
    }

    /// Returns the stores, with or without a login, of every server that has been named `name`.
    pub fn find_by_name(data_dir: &Path, name: &str) -> Vec<Store> {
        let entries = fs::read_dir(data_dir.join("oauth"))
            .into_iter()
            .flatten()
            .flatten();
        let lock_paths = entries.map(|entry| entry.path()).filter(|path| {
            path.extension()
                .is_some_and(|extension| extension == "lock")
        });
        let mut stores = Vec::new();
        for lock_path in lock_paths {
            let store = Store {
                path: lock_path.with_extension("json"),
                server_name: name.into(),
            };
            // A lock file may be empty. Then the hash matches if the server's URL is the resource.
            let resource = store
                .read()
                .ok()
                .and_then(|stored| Url::parse(&stored.resource).ok());
            if fs::read_to_string(&lock_path).is_ok_and(|recorded| recorded == name)
                || resource
                    .is_some_and(|url| Store::new(data_dir, name, &url, None).path == store.path)
            {
                stores.push(store);
            }
        }
        stores
    }

    pub fn exists(&self) -> bool {
        self.path.exists()
    }

    pub fn read(&self) -> Result<StoredLogin> {
        let text = match unsaved::get_text(&self.path)
            .map_or_else(|| fs::read_to_string(&self.path), Ok)
        {
            Ok(text) => text,
            Err(error)
                if matches!(
                    error.kind(),
                    io::ErrorKind::NotFound | io::ErrorKind::NotADirectory
                ) =>
            {
                return Ok(StoredLogin::default());
            }
            Err(error) => return Err(self.build_io_error(&error)),
        };
        let json = Raw::parse(&text).unwrap_or(Raw::NULL);
        if json.get("version").as_number() != Some(VERSION) {
            let cause = format!("{} has an unsupported format version", self.path.display());
            return Err(
                Error::invalid(cause).with_hint("use a newer flybridge, or `flybridge logout`")
            );
        }
        let get_string = |name| json.get(name).as_string_or_empty().into_owned();
        Ok(StoredLogin {
            client: Client {
                issuer: get_string("issuer"),
                id: get_string("client_id"),
                secret: get_string("client_secret"),
                auth_method: get_string("auth_method"),
                redirect_uri: get_string("redirect_uri"),
            },
            token_url: get_string("token_url"),
            resource: get_string("resource"),
            access_token: get_string("access_token"),
            refresh_token: get_string("refresh_token"),
            renew_at: json.get("renew_at").as_number(),
            scope: get_string("scope"),
        })
    }

    pub fn lock(&self, cancel: &Cancel) -> Result<StoreGuard<'_>> {
        let file = files::open_private_file(&self.path.with_extension("lock"))
            .map_err(|error| self.build_io_error(&error))?;
        let lock_file = loop {
            if let Some(retained) = unsaved::borrow_lock(&self.path) {
                break retained;
            }
            if !matches!(file.try_lock(), Err(TryLockError::WouldBlock)) {
                break Arc::new(file);
            }
            cancel.sleep(LOCK_POLL_INTERVAL)?;
        };
        // Only `find_by_name` reads the name, so a write failure must not prevent a refresh.
        let _ = lock_file.write_all_at(self.server_name.as_bytes(), 0);
        Ok(StoreGuard {
            store: self,
            lock_file,
        })
    }

    fn build_io_error(&self, error: &io::Error) -> Error {
        Error::invalid(format!("cannot use {}: {error}", self.path.display()))
            .with_hint("set DATA_DIR to a writable directory")
    }
}

impl StoredLogin {
    fn serialize(&self) -> String {
        let json = object! {
            "version": VERSION,
            "issuer": self.client.issuer,
            "client_id": self.client.id,
            "client_secret": self.client.secret,
            "auth_method": self.client.auth_method,
            "redirect_uri": self.client.redirect_uri,
            "token_url": self.token_url,
            "resource": self.resource,
            "access_token": self.access_token,
            "refresh_token": self.refresh_token,
            "renew_at": self.renew_at,
            "scope": self.scope,
        };
        json.into_text()
    }
}

impl StoreGuard<'_> {
    pub fn write(&self, stored: &StoredLogin) -> Result<()> {
        files::write_private_file(&self.store.path, stored.serialize().as_bytes())
            .map_err(|error| self.store.build_io_error(&error))
    }

    /// Like `write`, but on failure buffers `stored` in memory and retries the write.
    pub fn write_or_buffer(&self, stored: &StoredLogin) {
        unsaved::write_or_buffer(&self.store.path, stored.serialize(), &self.lock_file);
    }

    /// Deletes the token file. Returns false if the file did not exist.
    pub fn remove(&self) -> Result<bool> {
        match fs::remove_file(&self.store.path) {
            Ok(()) => Ok(true),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
            Err(error) => Err(self.store.build_io_error(&error)),
        }
    }
}
