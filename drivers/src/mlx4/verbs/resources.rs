//! What one verbs object holds of its card, and how it is given back.

use crate::Result;
use crate::dma::Buffer;
use crate::mlx4::Shared;
use crate::mlx4::firmware::Command;
use crate::mlx4::hca::{Hca, Numbered, Translated};

#[derive(Default)]
pub struct Held {
    /// Takes the object from the card.
    pub undo: Option<Command>,
    number: Option<(Numbered, u32)>,
    memory: Option<Translated>,
    record: Option<Buffer>,
}

impl Held {
    pub fn number(&mut self, hca: &mut Hca, kind: Numbered) -> Result<u32> {
        Ok(self.number.insert((kind, hca.reserve(kind, 1)?)).1)
    }

    pub fn memory(&mut self, memory: Translated) -> &Translated {
        self.memory.insert(memory)
    }

    pub fn record(&mut self, hca: &mut Hca) -> Result<Buffer> {
        Ok(self.record.insert(hca.doorbell_record()?).clone())
    }

    /// If the card keeps the object, the card has failed, and the memory stays until it is reset.
    fn release(self, hca: &mut Hca) -> Result<()> {
        if let Some(undo) = self.undo {
            hca.firmware.run(undo).map_err(|error| hca.firmware.fail(error.to_string()))?;
        }
        self.number.into_iter().for_each(|(kind, number)| hca.release_number(kind, number));
        self.memory.iter().for_each(|memory| hca.release(memory));
        self.record.into_iter().for_each(|record| hca.release_record(record));
        Ok(())
    }
}

/// Dropping it destroys the object.
pub struct Resources {
    pub(in crate::mlx4) adapter: Shared,
    held: Held,
}

impl Resources {
    /// Whatever `make` has taken is given back if it fails.
    pub(in crate::mlx4) fn create<T>(
        shared: &Shared,
        make: impl FnOnce(&mut Hca, &mut Held) -> Result<T>,
    ) -> Result<(Self, T)> {
        shared.with(|adapter| {
            let mut held = Held::default();
            match make(&mut adapter.hca, &mut held) {
                Ok(made) => {
                    adapter.objects += 1;
                    Ok((Self { adapter: shared.clone(), held }, made))
                }
                Err(error) => held.release(&mut adapter.hca).and(Err(error)),
            }
        })
    }
}

impl Drop for Resources {
    fn drop(&mut self) {
        let held = std::mem::take(&mut self.held);
        // A failure is the card's, which everyone hears of.
        let _ = self.adapter.with(|adapter| {
            held.release(&mut adapter.hca)?;
            adapter.objects -= 1;
            // Its last events must not reach the next object with its number (Linux mlx4/cq.c `mlx4_cq_free`).
            adapter.drain_events()
        });
    }
}
