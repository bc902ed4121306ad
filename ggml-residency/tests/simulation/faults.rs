//! What goes wrong during the first part of a schedule.

use fastrand::Rng;

#[derive(Clone, Copy, Debug, Default)]
pub struct Faults {
    /// Each is a chance in a hundred.
    pub failed_allocation: u8,
    pub failed_host_allocation: u8,
    pub driver_failure: u8,
    pub cancellation: u8,
    pub other_program: u8,
    pub changed_file: u8,
}

impl Faults {
    /// Most schedules have few kinds, so that each kind has room to show its effects.
    pub fn random(random: &mut Rng) -> Self {
        let mut sometimes = |one_in, most| if random.u8(..one_in) == 0 { random.u8(1..=most) } else { 0 };
        Self {
            failed_allocation: sometimes(3, 40),
            failed_host_allocation: sometimes(10, 30),
            driver_failure: sometimes(12, 10),
            cancellation: sometimes(4, 5),
            other_program: sometimes(3, 10),
            changed_file: sometimes(10, 5),
        }
    }
}
