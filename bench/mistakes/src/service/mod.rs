//! The handlers of a shop, each of which makes one mistake. They know nothing of the watch.

pub mod accounts;
pub mod catalogue;
pub mod documents;
pub mod files;
pub mod outbound;
pub mod shared_state;

use serde::{Deserialize, Serialize};

pub type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

#[derive(Clone, Serialize, Deserialize)]
pub struct Product {
    pub id: u64,
    pub name: String,
    pub cents: u64,
    pub grams: u64,
}

/// The text of a file of this module, by the name that a site gives it.
pub fn source(file: &str) -> Option<&'static str> {
    Some(match file.strip_prefix("src/service/")? {
        "accounts.rs" => include_str!("accounts.rs"),
        "catalogue.rs" => include_str!("catalogue.rs"),
        "documents.rs" => include_str!("documents.rs"),
        "files.rs" => include_str!("files.rs"),
        "outbound.rs" => include_str!("outbound.rs"),
        "shared_state.rs" => include_str!("shared_state.rs"),
        _ => return None,
    })
}
