//! Your own tensors and graphs, taking turns beside the engines.
//!
//! A [`Network`] owns [`Buffer`]s of named [`Tensor`]s, and [`Graph`]s that read some of those and
//! store into others. Shapes are in ggml's order: the row length first, and up to four extents.
//! Nothing here needs to know whether it is on the device: a graph restores what it uses, and
//! reading or writing works either way.
//!
//! ```
//! use ggml_safe::graph::Network;
//! use ggml_safe::{DType, Device, Gpu};
//!
//! let gpu = Gpu::builder().device(Device::Cpu).build()?;
//! let network = Network::new(&gpu, "layer");
//! let buffer = network.buffer(&[("w", DType::F32, &[2, 2]), ("x", DType::F32, &[2]), ("y", DType::F32, &[2])])?;
//! let [w, x, y] = [buffer.tensor::<f32>("w")?, buffer.tensor("x")?, buffer.tensor("y")?];
//! let mut graph = network.graph(|graph| graph.read(&w)?.matmul(graph.read(&x)?)?.relu()?.store(&y))?;
//!
//! w.write(&[1.0, 2.0, -3.0, 0.5])?;
//! x.write(&[1.0, 2.0])?;
//! graph.run()?;
//! assert_eq!(y.read(), [5.0, 0.0]);
//! # Ok::<(), ggml_safe::Error>(())
//! ```

mod arena;
mod buffer;
mod builder;
mod layers;
pub(crate) mod link;
mod ops;
mod run;
mod tensor;

use std::sync::Arc;

use parking_lot::Mutex;

pub use buffer::{Buffer, Snapshot};
pub use builder::{Builder, Node};
pub use layers::{Pool, RopeStyle, Sliding};
pub use run::Graph;
pub use tensor::{Element, Packed, Tensor, Weight};

use crate::owner::{Owner, Turn};
use crate::residency::Name;
use crate::resident::sealed::HasOwner;
use crate::{Error, Gpu};

/// A model of your own: the unit that is parked, restored and named in switches.
///
/// Clones share it. Its reads, writes and runs happen one at a time, from any thread.
#[derive(Clone, Debug)]
pub struct Network(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    owner: Owner,
    /// Held while any of its tensors' data is in use.
    data: Mutex<()>,
}

impl Network {
    /// An empty network. `name` appears in errors and switches.
    pub fn new(gpu: &Gpu, name: &str) -> Self {
        Self(Arc::new(Shared { owner: Owner::new(gpu, Name::exact(name)), data: Mutex::new(()) }))
    }

    /// Runs native calls on its tensors' data.
    fn access<T>(&self, call: impl FnOnce(&Turn<'_>) -> T) -> T {
        self.0.owner.visit(|turn| {
            let _data = self.0.data.lock();
            call(turn)
        })
    }
}

impl HasOwner for Network {
    fn owner(&self) -> &Owner {
        &self.0.owner
    }
}

fn invalid(message: impl Into<String>) -> Error {
    Error::InvalidArgument(message.into())
}
