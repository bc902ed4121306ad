//! A finished graph, and running it.

use std::num::NonZero;
use std::ptr::{self, NonNull};

use ggml_sys as sys;

use super::arena::Arena;
use super::builder::{Builder, Uses};
use super::tensor::range_of;
use super::{Network, invalid};
use crate::owner::{Owned, Owner, Turn};
use crate::residency::Name;
use crate::resident::sealed::HasOwner;
use crate::{Result, host, native};

/// A computation over a [`Network`]'s tensors, ready to run any number of times.
#[derive(Debug)]
pub struct Graph {
    engine: Owned<Engine>,
    uses: Uses,
    _arena: Arena,
    network: Network,
}

#[derive(Debug)]
struct Engine {
    backend: NonNull<sys::ggml_backend>,
    allocator: sys::ggml_gallocr_t,
    graph: *mut sys::ggml_cgraph,
}

// SAFETY: none of it is tied to a thread, and each run ends with the backend synchronized.
unsafe impl Send for Engine {}

impl Network {
    /// Records a graph. `build` reads tensors, applies operations, and stores the results.
    pub fn graph(&self, build: impl for<'g> FnOnce(&Builder<'g>) -> Result<()>) -> Result<Graph> {
        let builder = Builder::new(self)?;
        build(&builder)?;
        let Builder { arena, graph, uses, .. } = builder;
        let uses = uses.into_inner();
        if uses.stored.is_empty() {
            return Err(invalid("the graph stores no result"));
        }
        if uses
            .indices
            .iter()
            .any(|(indices, _)| uses.stored.iter().any(|stored| ptr::eq(stored.entry(), indices.entry())))
        {
            return Err(invalid(
                "a graph cannot store into the indices that it looks up, which are checked before it runs",
            ));
        }
        let owner = self.owner().child(Name::exact(&self.owner().name()));
        let engine = owner.visit(|turn| Engine::new(&owner, turn, graph))?;
        let mut graph = Graph { engine: Owned::loaded(owner, engine), uses, _arena: arena, network: self.clone() };
        graph.set_threads(None);
        Ok(graph)
    }
}

impl Graph {
    /// Sets the threads for a CPU or simulated device, at most as many as can run at once. `None`,
    /// the default, means one per core; a small graph runs faster on one.
    pub fn set_threads(&mut self, threads: Option<NonZero<usize>>) {
        // SAFETY: the backend is alive, and the function of this name has this type.
        unsafe {
            let registry = sys::ggml_backend_dev_backend_reg(self.owner().gpu().as_ptr());
            let address = sys::ggml_backend_reg_get_proc_address(registry, c"ggml_backend_set_n_threads".as_ptr());
            if let Some(set) = std::mem::transmute::<*mut std::ffi::c_void, sys::ggml_backend_set_n_threads_t>(address)
            {
                set(self.engine.backend.as_ptr(), host::threads(threads));
            }
        }
    }

    /// Takes a turn, and returns when the results are stored. If it fails, some may have been.
    pub fn run(&mut self) -> Result<()> {
        // Trying again could apply a store twice.
        self.owner().take_one_turn(|turn| {
            let _data = self.network.0.data.lock();
            self.check_indices()?;
            for stored in &self.uses.stored {
                *stored.entry().range.lock() = None;
            }
            // SAFETY: the graph is allocated and checked, and its tensors are alive and locked.
            match native::call(|| unsafe {
                sys::try_ggml_backend_graph_compute(self.engine.backend.as_ptr(), self.engine.graph)
            })? {
                sys::GGML_STATUS_SUCCESS => Ok(()),
                sys::GGML_STATUS_ALLOC_FAILED => Err(turn.out_of_memory()),
                _ => Err(native::engine_error()),
            }
        })
    }

    /// Call with the network locked.
    fn check_indices(&self) -> Result<()> {
        for (indices, rows) in &self.uses.indices {
            let entry = indices.entry();
            let mut range = entry.range.lock();
            // SAFETY: the network is locked, and the tensor holds `i32`.
            *range = range.or_else(|| range_of(&unsafe { entry.read() }));
            if let Some((least, greatest)) = range.filter(|&(least, greatest)| least < 0 || greatest as usize >= *rows)
            {
                return Err(invalid(format!("indices from {least} to {greatest} do not all name one of {rows} rows")));
            }
        }
        Ok(())
    }
}

impl HasOwner for Graph {
    fn owner(&self) -> &Owner {
        self.engine.owner()
    }
}

impl Engine {
    fn new(owner: &Owner, turn: &Turn<'_>, graph: *mut sys::ggml_cgraph) -> Result<Self> {
        let device = owner.gpu().as_ptr();
        // SAFETY: the device is alive, and the builder has checked the graph.
        unsafe {
            let backend = NonNull::new(native::call(|| sys::ggml_backend_dev_init(device, ptr::null()))?)
                .ok_or_else(native::engine_error)?;
            let engine =
                Self { backend, allocator: sys::ggml_gallocr_new(sys::ggml_backend_dev_buffer_type(device)), graph };
            if !native::call(|| sys::try_ggml_gallocr_alloc_graph(engine.allocator, graph))? {
                return Err(turn.engine_error());
            }
            if owner.gpu().residency().is_none() {
                host::check_room(sys::ggml_gallocr_get_buffer_size(engine.allocator, 0) as u64)?;
            }
            sys::ggml_sys_freeze_graph(graph);
            Ok(engine)
        }
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        // SAFETY: both are ours and idle.
        unsafe {
            sys::ggml_gallocr_free(self.allocator);
            sys::ggml_backend_free(self.backend.as_ptr());
        }
    }
}
