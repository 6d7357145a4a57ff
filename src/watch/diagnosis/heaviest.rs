//! A vote in which each voice has a weight.

use std::collections::BTreeMap;

/// The key whose weights add up to most.
pub fn heaviest<K: Ord>(weighted: impl Iterator<Item = (K, f64)>) -> Option<K> {
    let mut totals = BTreeMap::new();
    weighted.for_each(|(key, weight)| *totals.entry(key).or_insert(0.0) += weight);
    totals.into_iter().max_by(|a, b| f64::total_cmp(&a.1, &b.1)).map(|(key, _)| key)
}
