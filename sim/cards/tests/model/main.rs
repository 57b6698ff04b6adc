//! Each model takes a driver that behaves, and refuses each way of misbehaving.

mod mlx4;
mod mlx5;

use qpzero_cards::{Model, Rule};

/// A command's or a request's words that are not zero, by offset. A later word replaces an earlier one.
type Words = Vec<(usize, u32)>;

fn with(mut words: Words, offset: usize, value: u32) -> Words {
    words.push((offset, value));
    words
}

fn wide(offset: usize, value: u64) -> [(usize, u32); 2] {
    [(offset, (value >> 32) as u32), (offset + 4, value as u32)]
}

/// Checks that exactly these rules were broken so far.
#[track_caller]
fn assert_broke(model: &Model, rules: &[Rule]) {
    let refusals = model.refusals();
    assert_eq!(refusals.iter().map(|refusal| refusal.rule).collect::<Vec<_>>(), rules, "{refusals:#?}");
}
