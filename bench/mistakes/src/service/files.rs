//! Files and an embedded database. All of it is in the page cache.

use std::fs;
use std::path::{Path, PathBuf};

use rusqlite::Connection;
use walkdir::WalkDir;

use super::Result;

pub async fn disk_usage(homes: Vec<PathBuf>) -> Result<u64> {
    let mut total = 0;
    for home in &homes {
        total += directory_size(home)?;
    }
    Ok(total)
}

fn directory_size(directory: &Path) -> Result<u64> {
    let mut size = 0;
    for entry in fs::read_dir(directory)? {
        let path = entry?.path();
        if is_hidden(&path) {
            continue;
        }
        let metadata = fs::metadata(&path)?;
        size += if metadata.is_dir() { directory_size(&path)? } else { metadata.len() };
    }
    Ok(size)
}

fn is_hidden(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
}

pub async fn search_files(homes: Vec<PathBuf>, name: String) -> Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    for home in &homes {
        for entry in WalkDir::new(home) {
            let entry = entry?;
            if entry.file_name() == name.as_str() {
                found.push(entry.into_path());
            }
        }
    }
    Ok(found)
}

pub async fn count_attachment_bytes(paths: Vec<PathBuf>) -> Result<usize> {
    let mut bytes = 0;
    for path in &paths {
        let contents = fs::read(path)?;
        bytes += contents.len();
    }
    Ok(bytes)
}

const REVENUE: &str = "
    WITH RECURSIVE day(number) AS (SELECT 1 UNION ALL SELECT number + 1 FROM day WHERE number < ?1)
    SELECT sum(number % 7) FROM day";

pub async fn revenue(database: Connection, days: usize) -> Result<(i64, Connection)> {
    let total = database.query_row(REVENUE, [days], |row| row.get(0))?;
    Ok((total, database))
}
