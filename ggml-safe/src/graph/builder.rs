//! Recording a graph's operations.

use std::cell::RefCell;
use std::marker::PhantomData;
use std::sync::Arc;

use ggml_sys as sys;

use super::arena::{Arena, Shape, checked_shape};
use super::tensor::{Element, Tensor};
use super::{Network, invalid};
use crate::resident::sealed::HasOwner;
use crate::{DType, Result, native};

/// The most ggml operations in a graph.
const MAX_NODES: usize = 16_384;
/// The most that one of our operations adds.
const NODES_PER_STEP: usize = 16;

/// Records a graph inside [`Network::graph`]. Operations run in the order in which they are recorded.
#[derive(Debug)]
pub struct Builder<'g> {
    network: Network,
    pub(super) arena: Arena,
    pub(super) graph: *mut sys::ggml_cgraph,
    pub(super) uses: RefCell<Uses>,
    /// Ties nodes to this one graph.
    brand: PhantomData<fn(&'g ()) -> &'g ()>,
}

#[derive(Debug, Default)]
pub(super) struct Uses {
    /// Keeps their buffers alive.
    pub tensors: Vec<Tensor<()>>,
    /// Tensors of indices, each with the number of rows that it picks from.
    pub indices: Vec<(Tensor<()>, usize)>,
    pub stored: Vec<Tensor<()>>,
}

/// A value in the graph being built. It cannot leave [`Network::graph`]'s closure.
#[derive(Debug)]
pub struct Node<'b, 'g, T = f32> {
    pub(super) builder: &'b Builder<'g>,
    pub(super) raw: *mut sys::ggml_tensor,
    element: PhantomData<T>,
}

impl<T> Clone for Node<'_, '_, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Node<'_, '_, T> {}

impl<'g> Builder<'g> {
    pub(super) fn new(network: &Network) -> Result<Self> {
        // Each node brings up to three tensors from buffers, which the graph lists too.
        let capacity = 3 * MAX_NODES;
        // SAFETY: it takes no pointers.
        let arena = Arena::new(MAX_NODES, unsafe { sys::ggml_graph_overhead_custom(capacity, false) })?;
        // SAFETY: the arena has room for it.
        let graph = unsafe { sys::ggml_new_graph_custom(arena.as_ptr(), capacity, false) };
        Ok(Self { network: network.clone(), arena, graph, uses: RefCell::default(), brand: PhantomData })
    }

    /// A tensor of this network as an operand. Operations see what it holds when they run.
    pub fn read<T: Element>(&self, tensor: &Tensor<T>) -> Result<Node<'_, 'g, T>> {
        if !Arc::ptr_eq(&tensor.buffer.0.network.0, &self.network.0) {
            return Err(invalid("the tensor belongs to another network"));
        }
        self.uses.borrow_mut().tensors.push(tensor.untyped());
        Ok(Node { builder: self, raw: tensor.entry().raw, element: PhantomData })
    }

    /// Records an operation whose result has `shape`.
    ///
    /// # Safety
    ///
    /// The operands meet ggml's assertions, and `make` creates at most [`NODES_PER_STEP`] tensors,
    /// all of which lead to its result.
    pub(super) unsafe fn step<T>(
        &self,
        shape: Shape,
        make: impl FnOnce(*mut sys::ggml_context) -> *mut sys::ggml_tensor,
    ) -> Result<Node<'_, 'g, T>> {
        checked_shape(&shape)?;
        let device = self.network.owner().gpu().raw_device();
        // SAFETY: the arena and the graph have room, as counted here; the rest is the caller's promise.
        unsafe {
            let context = self.arena.as_ptr();
            if sys::ggml_used_mem(context) + NODES_PER_STEP * sys::ggml_tensor_overhead()
                > sys::ggml_get_mem_size(context)
            {
                return Err(invalid(format!("the graph has more than {MAX_NODES} operations")));
            }
            let (before, raw) = (sys::ggml_used_mem(context), make(context));
            // Checked before it joins the graph, since the caller may carry on after an error.
            let mut pending = vec![raw];
            while let Some(node) = pending.pop() {
                if !sys::ggml_backend_dev_supports_op(device.as_ptr(), node) {
                    let operation = native::string(sys::ggml_op_desc(node));
                    return Err(invalid(format!("{} cannot run {operation} on these types and shapes", device.name())));
                }
                let new = sys::ggml_get_mem_buffer(context).addr() + before..node.addr();
                pending.extend((*node).src.into_iter().filter(|source| new.contains(&source.addr())));
            }
            sys::ggml_build_forward_expand(self.graph, raw);
            Ok(Node { builder: self, raw, element: PhantomData })
        }
    }
}

impl<T: Element> Node<'_, '_, T> {
    /// Its extents, the row length first.
    pub fn shape(self) -> [usize; 4] {
        // SAFETY: the builder keeps the description alive.
        unsafe { (*self.raw).ne.map(|extent| extent as usize) }
    }

    pub(super) fn is(self, dtype: DType) -> bool {
        // SAFETY: the builder keeps the description alive.
        unsafe { (*self.raw).type_ == dtype.id() }
    }

    /// Copies it into a tensor of the same shape, which is how results leave the graph.
    pub fn store(self, into: &Tensor<T>) -> Result<()> {
        let target = self.builder.read(into)?;
        if self.shape() != target.shape()
            || !self.is(into.dtype())
            || into.dtype().is_quantized()
            || self.raw == target.raw
        {
            return Err(invalid(format!(
                "cannot store a result of shape {:?} in another, unquantised tensor: it has {:?}",
                self.shape(),
                target.shape()
            )));
        }
        // SAFETY: both are contiguous, with the same shape and plain type.
        unsafe { self.builder.step::<T>(self.shape(), |context| sys::ggml_cpy(context, self.raw, target.raw)) }?;
        self.builder.uses.borrow_mut().stored.push(into.untyped());
        Ok(())
    }
}
