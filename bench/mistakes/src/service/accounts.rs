//! Passwords, keys and the audit log.

use argon2::password_hash::{PasswordHasher, SaltString};
use argon2::{Algorithm, Argon2, Params, Version};
use regex::Regex;
use sha2::Sha256;

use super::Result;

pub async fn register(email: String, password: String, memory_kib: u32) -> Result<String> {
    let salt = SaltString::encode_b64(email.as_bytes()).map_err(|it| it.to_string())?;
    let params = Params::new(memory_kib.max(8), 3, 1, None).map_err(|it| it.to_string())?;
    let hasher = Argon2::new(Algorithm::Argon2id, Version::V0x13, params);
    let hash = hasher.hash_password(password.as_bytes(), &salt);
    Ok(hash.map_err(|it| it.to_string())?.to_string())
}

pub async fn issue_recovery_codes(codes: Vec<String>) -> Result<Vec<String>> {
    let mut hashes = Vec::new();
    for code in &codes {
        let code = code.trim().to_uppercase();
        hashes.push(bcrypt::hash(code, 5)?);
    }
    Ok(hashes)
}

pub async fn unlock_vault(passphrase: String, rounds: u32) -> Result<bool> {
    let key = derive_key(&passphrase, rounds);
    Ok(key.starts_with(b"vault"))
}

fn derive_key(passphrase: &str, rounds: u32) -> [u8; 32] {
    let mut key = [0; 32];
    pbkdf2::pbkdf2_hmac::<Sha256>(passphrase.as_bytes(), b"the vault", rounds, &mut key);
    key
}

pub async fn moderate(comment: String, banned_words: Vec<String>) -> Result<usize> {
    let mut hits = 0;
    for word in &banned_words {
        hits += usize::from(mentions(&comment, word)?);
    }
    Ok(hits)
}

fn mentions(text: &str, word: &str) -> Result<bool> {
    let pattern = format!(r"(?i){word}\w{{0,3}}");
    let regex = Regex::new(&pattern)?;
    Ok(regex.is_match(text))
}

pub async fn redact(transcript: String, card_number: Regex) -> Result<String> {
    let redacted = card_number.replace_all(&transcript, "****");
    Ok(redacted.into_owned())
}

pub async fn audit(changes: Vec<String>) -> Result<usize> {
    for (number, change) in changes.iter().enumerate() {
        tracing::info!(number, change, "the account changed");
    }
    Ok(changes.len())
}
