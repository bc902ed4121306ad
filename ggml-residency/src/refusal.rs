//! Why a request failed.

/// Why a call, lease or chore failed. Apart from `Source`, no contents are lost.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// It does not fit in the budget even when it runs alone.
    OverBudget {
        /// The bytes that it needs at once.
        needed: u64,
        /// The bytes that it could have.
        available: u64,
    },
    /// The device refused memory that the budget allows.
    DeviceFull,
    /// There is no RAM for the copies of pages.
    HostFull {
        /// The bytes that would be taken.
        needed: u64,
        /// The bytes that may still be taken.
        available: u64,
    },
    /// A copy would have had to wait for others. It can use the host's copy of its pages instead.
    Busy,
    /// Something that the policy does not control is using the device.
    InUse,
    /// The caller would have had to wait for its own call to end.
    InsideCall,
    /// The device could not be woken, for a reason other than memory.
    Unavailable,
    /// The driver failed to move a page.
    Driver,
    /// A page had no copy, and the file that backed it has changed or cannot be read.
    Source,
    /// Its call was cancelled, or it has ended.
    Cancelled,
}
