//! What one verbs object holds of its card, and how it is given back.

use super::Objects;
use crate::Result;
use crate::common::card::Shared;

/// Dropping it destroys the object.
pub struct Resources<D: Objects> {
    pub adapter: Shared<D>,
    held: D::Held,
}

impl<D: Objects> Resources<D> {
    /// Whatever `make` has taken is given back if it fails.
    pub fn create<T>(shared: &Shared<D>, make: impl FnOnce(&mut D, &mut D::Held) -> Result<T>) -> Result<(Self, T)> {
        shared.with(|adapter| {
            let mut held = D::Held::default();
            match make(&mut adapter.driver, &mut held) {
                Ok(made) => {
                    adapter.objects += 1;
                    Ok((Self { adapter: shared.clone(), held }, made))
                }
                Err(error) => adapter.driver.release(held).and(Err(error)),
            }
        })
    }
}

impl<D: Objects> Drop for Resources<D> {
    fn drop(&mut self) {
        let held = std::mem::take(&mut self.held);
        // A failure is the card's, which everyone hears of.
        let _ = self.adapter.with(|adapter| {
            adapter.driver.release(held)?;
            adapter.objects -= 1;
            // Its last events must not reach the next object with its number (Linux mlx4/cq.c `mlx4_cq_free`).
            adapter.drain_events()
        });
    }
}
