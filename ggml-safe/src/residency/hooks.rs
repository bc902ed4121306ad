//! What ggml calls as the engines allocate, write and compute.

use std::ffi::c_void;

use ggml_sys as sys;

use super::table::{Buffer, BufferId, Holder, Kind, Page, PageId, Place};
use super::{Locked, Residency, turn};
use crate::{Error, Result, native};

pub static HOOKS: sys::ggml_backend_paging_hooks = sys::ggml_backend_paging_hooks {
    admit: Some(admit),
    forget: Some(forget),
    will_write: Some(will_write),
    require: Some(require),
    wait: Some(wait),
    will_take: Some(will_take),
    retire: Some(retire),
};

/// # Safety
///
/// `data` is what paging was enabled with.
unsafe fn hook<T>(data: *mut c_void, on_panic: T, body: impl FnOnce(&Residency, &mut Locked<'_>) -> T) -> T {
    // SAFETY: the residency outlives paging.
    let residency = unsafe { &*data.cast::<Residency>() };
    native::callback(on_panic, || body(residency, &mut residency.state.lock()))
}

/// # Safety
///
/// `uses` points to `count` of them, or `count` is zero.
unsafe fn pages(uses: *const sys::ggml_backend_page_use, count: usize) -> Vec<PageId> {
    // SAFETY: the caller's promise.
    let uses = (0..count).map(|index| unsafe { &*uses.add(index) });
    uses.map(|used| PageId { buffer: BufferId::of(used.buffer), index: used.page }).collect()
}

/// The engines reduce failures to a status, so the turn keeps the reason.
fn status(result: Result<()>) -> sys::ggml_status {
    result.map_or_else(
        |error| {
            turn::record_failure(error);
            sys::GGML_STATUS_ALLOC_FAILED
        },
        |()| sys::GGML_STATUS_SUCCESS,
    )
}

unsafe extern "C" fn admit(data: *mut c_void, buffer: sys::ggml_backend_buffer_t) -> bool {
    let body = |residency: &Residency, state: &mut Locked<'_>| {
        let (id, current) = (BufferId::of(buffer), turn::current(residency));
        // SAFETY: ggml has just created the buffer.
        let (size, page_sizes) = unsafe { (sys::ggml_backend_buffer_get_size(buffer) as u64, id.page_sizes()) };
        // One above the budget can still do, since graphs use a part of a compute buffer.
        if size > state.budget && !current.is_dry_run && size > residency.device.memory().total {
            let needed = size + state.table.bytes(|buffer, _| state.table.uses(current.user, buffer.owner));
            let what = state.table[current.user].name.clone();
            turn::record_failure(Error::OverBudget { what, needed, available: state.available_to(current.user) });
            return false;
        }
        // Only a backend allocates in the middle of its graph.
        let is_pool = state.table.leases.iter().any(|lease| lease.thread == std::thread::current().id());
        let pages = page_sizes.map(|size| Page { size, ..Page::default() }).collect();
        state.table.buffers.insert(
            id,
            Buffer { owner: current.user, kind: if is_pool { Kind::Pool } else { Kind::State }, size, pages },
        );
        true
    };
    // SAFETY: ggml passes the data back.
    unsafe { hook(data, false, body) }
}

unsafe extern "C" fn forget(data: *mut c_void, buffer: sys::ggml_backend_buffer_t) {
    let body = |residency: &Residency, state: &mut Locked<'_>| {
        let id = BufferId::of(buffer);
        let is_moving = |page: &Page| !matches!(page.place, Place::Absent | Place::Resident);
        residency.changed.wait_while(state, |state| {
            state.withdraw(id);
            state.table.buffers[&id].pages.iter().any(is_moving)
        });
        // The memory must be gone before it leaves the books, or a mover could pass the budget.
        let pages: Vec<_> =
            (0..state.table.buffers[&id].pages.len()).map(|index| PageId { buffer: id, index }).collect();
        for &page in &pages {
            if state.table[page].place == Place::Resident {
                state.table[page].place = Place::Leaving;
            }
            // Keeps a new prefetch away from the absent ones.
            state.table[page].leases += 1;
        }
        Locked::unlocked(state, || {
            for page in pages {
                // SAFETY: the buffer lives until this returns, and whoever frees it is done with it.
                unsafe { page.perform(super::planner::Action::Discard) };
            }
        });
        state.withdraw(id);
        state.table.buffers.remove(&id);
        residency.changed.notify_all();
        residency.work.notify_one();
    };
    // SAFETY: ggml passes the data back.
    unsafe { hook(data, (), body) }
}

unsafe extern "C" fn will_write(data: *mut c_void, buffer: sys::ggml_backend_buffer_t, first: usize, count: usize) {
    let body = |residency: &Residency, state: &mut Locked<'_>| {
        let buffer = BufferId::of(buffer);
        let pages: Vec<_> = (first..first + count).map(|index| PageId { buffer, index }).collect();
        // Loading writes from threads that have no turn of their own.
        let owner = state.table.buffers[&buffer].owner;
        // If they cannot come, the write goes to the host, and the graph that needs them reports it.
        let _ = residency.fetch(state, owner, &pages);
    };
    // SAFETY: ggml passes the data back.
    unsafe { hook(data, (), body) }
}

unsafe extern "C" fn require(
    data: *mut c_void,
    backend: sys::ggml_backend_t,
    uses: *const sys::ggml_backend_page_use,
    count: usize,
    is_graph: bool,
    pending: *mut bool,
) -> sys::ggml_status {
    // SAFETY: ggml passes a list and a flag that are valid during the call.
    let (pages, pending) = unsafe { (pages(uses, count), &mut *pending) };
    let body = |residency: &Residency, state: &mut Locked<'_>| {
        let (holder, user) = (Holder::Backend(backend.addr()), turn::current(residency).user);
        if !is_graph {
            return status(residency.lease(state, holder, user, &pages).map(|is_pending| *pending = is_pending));
        }
        // Never wait while holding an earlier graph's pages.
        if state.table.leases.iter().any(|lease| lease.holder == holder) {
            // SAFETY: this thread is the one using the backend, and ggml allows it here.
            Locked::unlocked(state, || unsafe { sys::ggml_backend_synchronize(backend) });
        }
        if turn::is_first_graph() {
            state.table.record_succession(user);
        }
        status(residency.lease_graph(state, holder, user, &pages).map(|is_pending| *pending = is_pending))
    };
    // SAFETY: ggml passes the data back.
    unsafe { hook(data, sys::GGML_STATUS_FAILED, body) }
}

unsafe extern "C" fn wait(
    data: *mut c_void,
    uses: *const sys::ggml_backend_page_use,
    count: usize,
) -> sys::ggml_status {
    // SAFETY: ggml passes the data back, and a list that is valid during the call.
    unsafe {
        let pages = pages(uses, count);
        hook(data, sys::GGML_STATUS_FAILED, |residency, state| {
            status(residency.wait_for_pages(state, turn::current(residency).user, &pages))
        })
    }
}

unsafe extern "C" fn will_take(data: *mut c_void, size: usize) {
    let body = |residency: &Residency, state: &mut Locked<'_>| {
        state.overhead.announce(turn::current(residency).user, size as u64);
        residency.wait_for_trim(state);
    };
    // SAFETY: ggml passes the data back.
    unsafe { hook(data, (), body) }
}

unsafe extern "C" fn retire(data: *mut c_void, backend: sys::ggml_backend_t) {
    // SAFETY: ggml passes the data back.
    unsafe { hook(data, (), |residency, state| residency.end_lease(state, Holder::Backend(backend.addr()))) }
}
