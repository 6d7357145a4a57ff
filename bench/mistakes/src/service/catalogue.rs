//! Work on data that is in memory.

use std::collections::HashMap;
use std::sync::Arc;

use super::{Product, Result};

pub async fn list_by_name(mut products: Vec<Product>) -> Result<Vec<Product>> {
    products.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(products)
}

pub async fn build_index(products: Arc<[Product]>) -> Result<HashMap<u64, u64>> {
    let mut index = HashMap::new();
    for product in products.iter() {
        index.insert(product.id, product.cents);
    }
    Ok(index)
}

pub async fn evict(mut carts: HashMap<u64, Vec<String>>) -> Result<usize> {
    let expired = std::mem::take(&mut carts);
    let count = expired.len();
    drop(expired);
    Ok(count)
}

pub async fn snapshot(products: Arc<Vec<Product>>) -> Result<Vec<Product>> {
    let mut copy = Vec::clone(&products);
    copy.pop();
    Ok(copy)
}

pub async fn find_new(known: Vec<String>, offered: Vec<String>) -> Result<usize> {
    let mut new = 0;
    for name in &offered {
        new += usize::from(!known.contains(name));
    }
    Ok(new)
}

/// This and `reprice` are two mistakes that share their helpers.
pub async fn quote(products: Arc<[Product]>) -> Result<u64> {
    Ok(total_with_shipping(&products))
}

fn total_with_shipping(products: &[Product]) -> u64 {
    let mut total = 0;
    for product in products {
        total += instalment(product.cents);
        total += shipping(product.grams);
        total += check_digit(product.id);
    }
    total
}

pub async fn reprice(products: Arc<[Product]>) -> Result<Vec<u64>> {
    let mut prices = Vec::with_capacity(products.len());
    for product in products.iter() {
        let monthly = instalment(product.cents + 100);
        let delivery = shipping(product.grams * 2);
        prices.push(monthly + delivery);
    }
    Ok(prices)
}

fn instalment(cents: u64) -> u64 {
    let mut owed = cents;
    for month in 1..400 {
        owed += owed / (month + 200);
    }
    owed / 400
}

fn shipping(grams: u64) -> u64 {
    let mut cost = grams;
    for zone in 1..400 {
        cost = (cost * 31 + grams) % (zone + 5_000);
    }
    cost
}

fn check_digit(id: u64) -> u64 {
    let mut digit = id;
    for weight in 1..300 {
        digit = (digit * 7 + id) % (weight + 97);
    }
    digit % 10
}

/// Each await is ready at once, so the loop never lets another task run.
pub async fn replay(events: u64) -> Result<u64> {
    let mut balance = 0;
    for event in 0..events {
        balance = apply(balance, event).await;
    }
    Ok(balance)
}

async fn apply(mut balance: u64, event: u64) -> u64 {
    for day in 1..365 {
        balance = (balance * 3 + event) % (day + 100_000);
    }
    balance
}
