//! What ggml calls as the engines allocate, write and compute.

use std::cell::Cell;
use std::ffi::c_void;

use ggml_residency::{Chore, Kind, LeaseId, OwnerId, PageId, Purpose, Refusal};
use ggml_sys as sys;

use super::calls::{self, Frame, Role};
use super::pager::RawBuffer;
use super::requests::Lease;
use super::{Books, Residency};
use crate::native;

pub static HOOKS: sys::ggml_backend_paging_hooks = sys::ggml_backend_paging_hooks {
    admit: Some(admit),
    forget: Some(forget),
    will_write: Some(will_write),
    write_failed: Some(write_failed),
    require: Some(require),
    wait: Some(wait),
    will_take: Some(will_take),
    retire: Some(retire),
    changed: Some(changed),
    begin_call: Some(begin_call),
    end_call: Some(end_call),
};

thread_local! {
    /// The lease of the graph that this thread is launching.
    static RUNNING_GRAPH: Cell<Option<LeaseId>> = const { Cell::new(None) };
}

/// # Safety
///
/// `data` is what paging was enabled with.
unsafe fn hook<T>(data: *mut c_void, on_panic: T, body: impl FnOnce(&Residency, Option<&Frame>) -> T) -> T {
    // SAFETY: the residency outlives paging.
    let residency = unsafe { &*data.cast::<Residency>() };
    native::callback(on_panic, || body(residency, calls::current(residency).as_deref()))
}

/// # Safety
///
/// `uses` points to `count` of them for as long as the result is used, or `count` is zero.
unsafe fn listed<'a>(uses: *const sys::ggml_backend_page_use, count: usize) -> &'a [sys::ggml_backend_page_use] {
    // SAFETY: the caller's promise.
    if count == 0 { &[] } else { unsafe { std::slice::from_raw_parts(uses, count) } }
}

fn user(books: &Books, frame: Option<&Frame>) -> OwnerId {
    frame.map_or(books.policy.outsider(), |frame| frame.owner)
}

fn status(frame: Option<&Frame>, result: Result<(), Refusal>) -> sys::ggml_status {
    let Err(refusal) = result else {
        return sys::GGML_STATUS_SUCCESS;
    };
    tracing::debug!(?refusal, "refused pages");
    if let Some(frame) = frame {
        frame.refusal.set(Some(refusal));
    }
    sys::GGML_STATUS_ALLOC_FAILED
}

unsafe extern "C" fn admit(data: *mut c_void, buffer: sys::ggml_backend_buffer_t) -> bool {
    let body = |residency: &Residency, frame: Option<&Frame>| {
        let buffer = RawBuffer::of(buffer);
        // SAFETY: ggml has just created the buffer.
        let needed = unsafe { if buffer.is_sparse() { 0 } else { buffer.size() } };
        let available = residency.with_books(|books| books.policy.available_to(user(books, frame), true));
        // One above the budget can still do, since graphs use a part of a compute buffer.
        if needed > available
            && frame.is_none_or(|frame| frame.role != Role::DryRun)
            && needed > residency.device.memory().total
        {
            return status(frame, Err(Refusal::OverBudget { needed, available })) == sys::GGML_STATUS_SUCCESS;
        }
        // SAFETY: ggml calls `forget` before it frees the buffer.
        let id = residency.tell(|books, _| unsafe { books.add_buffer(user(books, frame), buffer) });
        if let Some(frame) = frame {
            frame.new_buffers.borrow_mut().push(id);
        }
        true
    };
    // SAFETY: ggml passes the data back.
    unsafe { hook(data, false, body) }
}

unsafe extern "C" fn forget(data: *mut c_void, buffer: sys::ggml_backend_buffer_t) {
    let body = |residency: &Residency, _: Option<&Frame>| {
        let buffer = RawBuffer::of(buffer);
        let id = residency.with_books(|books| books.id_of(buffer));
        // It only waits for moves, and cannot fail.
        let _ = residency.do_chore(Chore::Close(id));
        // The memory must be gone before it leaves the books, or a restore could pass the budget.
        // SAFETY: the buffer lives until this returns, and whoever frees it is done with it.
        unsafe { buffer.discard_all() };
        residency.tell(|books, _| books.remove_buffer(id));
    };
    // SAFETY: ggml passes the data back.
    unsafe { hook(data, (), body) }
}

unsafe extern "C" fn will_write(
    data: *mut c_void,
    buffer: sys::ggml_backend_buffer_t,
    first: usize,
    count: usize,
) -> bool {
    let body = |residency: &Residency, frame: Option<&Frame>| {
        let id = residency.with_books(|books| books.id_of(RawBuffer::of(buffer)));
        let pages: Vec<_> = (first..first + count).map(|index| PageId { buffer: id, index }).collect();
        let lease = residency.lease(frame.map(|frame| frame.call), Purpose::Copy, |_| pages.clone());
        if Frame::timed(frame, || lease.wait_until_ready()).is_ok() {
            return true;
        }
        drop(lease);
        // The write goes to the pages' copies in RAM instead.
        let checked = match residency.with_books(|books| books.policy.host_write_cost(&pages)) {
            0 => Ok(()),
            bytes => {
                residency.survey();
                residency.do_chore(Chore::FreeHost(bytes))
            }
        };
        checked.inspect_err(|&refusal| lose_write(residency, frame, buffer, refusal)).is_ok()
    };
    // SAFETY: ggml passes the data back.
    unsafe { hook(data, true, body) }
}

unsafe extern "C" fn write_failed(data: *mut c_void, buffer: sys::ggml_backend_buffer_t, size: usize) {
    let refusal = Refusal::HostFull { needed: size as u64, available: 0 };
    // SAFETY: ggml passes the data back.
    unsafe { hook(data, (), |residency, frame| lose_write(residency, frame, buffer, refusal)) }
}

/// Makes the call that the write is a part of fail, and any graph that would follow it.
fn lose_write(residency: &Residency, frame: Option<&Frame>, buffer: sys::ggml_backend_buffer_t, refusal: Refusal) {
    residency.with_books(|books| {
        let owner = books.policy.owner_of(books.id_of(RawBuffer::of(buffer))).unwrap_or_default();
        match frame.filter(|frame| frame.owner == owner) {
            Some(frame) => frame.lost_write.set(Some(refusal)),
            // Loading and uploading write from threads that have no call of their own.
            None => books.record_lost_write(owner, refusal),
        }
    });
}

unsafe extern "C" fn require(
    data: *mut c_void,
    backend: sys::ggml_backend_t,
    uses: *const sys::ggml_backend_page_use,
    count: usize,
    need: sys::ggml_backend_page_need,
    pending: *mut bool,
) -> sys::ggml_status {
    // SAFETY: ggml passes a list and a flag that are valid during the call.
    let (uses, pending) = unsafe { (listed(uses, count), &mut *pending) };
    let purpose = match need {
        sys::GGML_BACKEND_PAGE_NEED_GRAPH => Purpose::Graph,
        sys::GGML_BACKEND_PAGE_NEED_SCRATCH => Purpose::Growth,
        _ => Purpose::Copy,
    };
    let body = |residency: &Residency, frame: Option<&Frame>| {
        if purpose == Purpose::Graph
            && let Err(refusal) = prepare_graph(residency, frame, backend)
        {
            return status(frame, Err(refusal));
        }
        let result = Frame::timed(frame, || obtain(residency, frame, purpose, uses)).map(|lease| {
            if purpose == Purpose::Graph {
                RUNNING_GRAPH.set(Some(lease.id));
            }
            *pending = !lease.keep_until_retired(backend.expose_provenance());
        });
        // A copy that is refused is done another way, so that is no reason for a later failure.
        status(frame.filter(|_| purpose != Purpose::Copy), result)
    };
    // SAFETY: ggml passes the data back.
    unsafe { hook(data, sys::GGML_STATUS_FAILED, body) }
}

/// Returns once the backend may go on. Only a graph can start before its last page has arrived.
fn obtain<'a>(
    residency: &'a Residency,
    frame: Option<&Frame>,
    purpose: Purpose,
    uses: &[sys::ggml_backend_page_use],
) -> Result<Lease<'a>, Refusal> {
    let call = frame.map(|frame| frame.call);
    loop {
        let lease = residency.lease(call, purpose, |books| {
            let pages = books.pages(uses);
            if let Some(page) = pages.first().filter(|_| purpose == Purpose::Growth) {
                books.policy.set_kind(page.buffer, Kind::Pool);
            }
            pages
        });
        if purpose != Purpose::Graph {
            return lease.wait_until_ready().map(|()| lease);
        }
        lease.wait_until_granted(None)?;
        // Beside another graph it may yet have to give way, which is harmless only before it starts.
        let has_company = residency.with_books(|books| books.policy.has_company(lease.id));
        match if has_company { lease.wait_until_ready() } else { Ok(()) } {
            Err(_) if call.is_some_and(|call| residency.with_books(|books| books.policy.take_gave_way(call))) => {}
            result => return result.map(|()| lease),
        }
    }
}

/// Fails if the graph would read what a dropped write should have put there.
fn prepare_graph(residency: &Residency, frame: Option<&Frame>, backend: sys::ggml_backend_t) -> Result<(), Refusal> {
    let (has_leases, lost_write) = residency.with_books(|books| {
        if let Some(frame) = frame {
            frame.read_kinds(books);
        }
        (books.has_leases(backend.addr()), books.take_lost_write(user(books, frame)))
    });
    // Waiting while holding an earlier graph's pages could keep everyone from going on.
    if has_leases {
        // SAFETY: this thread is the one using the backend, and ggml allows it here.
        unsafe { sys::ggml_backend_synchronize(backend) };
    }
    frame.and_then(|frame| frame.lost_write.take()).or(lost_write).map_or(Ok(()), Err)
}

unsafe extern "C" fn wait(
    data: *mut c_void,
    uses: *const sys::ggml_backend_page_use,
    count: usize,
) -> sys::ggml_status {
    let body = |residency: &Residency, frame: Option<&Frame>| {
        // SAFETY: ggml passes a list that is valid during the call.
        let pages = residency.with_books(|books| books.pages(unsafe { listed(uses, count) }));
        let lease = RUNNING_GRAPH.get().unwrap_or_default();
        status(frame, Frame::timed(frame, || residency.wait(None, |policy| policy.poll_pages(lease, &pages))))
    };
    // SAFETY: ggml passes the data back.
    unsafe { hook(data, sys::GGML_STATUS_FAILED, body) }
}

unsafe extern "C" fn will_take(data: *mut c_void, size: usize) {
    let body = |residency: &Residency, frame: Option<&Frame>| {
        let user = residency.with_books(|books| user(books, frame));
        // If no room can be made, the library finds out for itself whether the device has any.
        let _ = Frame::timed(frame, || residency.do_chore(Chore::Announce(user, size as u64)));
    };
    // SAFETY: ggml passes the data back.
    unsafe { hook(data, (), body) }
}

unsafe extern "C" fn retire(data: *mut c_void, backend: sys::ggml_backend_t) {
    // SAFETY: ggml passes the data back.
    unsafe { hook(data, (), |residency, _| residency.tell(|books, now| books.retire(now, backend.addr()))) }
}

unsafe extern "C" fn changed(data: *mut c_void, buffer: sys::ggml_backend_buffer_t, index: usize) {
    let record = |books: &mut Books| {
        let buffer = RawBuffer::of(buffer);
        // SAFETY: ggml is using the buffer. Reading under the lock means that the latest reading is the one kept.
        books.policy.set_contents(PageId { buffer: books.id_of(buffer), index }, unsafe { buffer.contents(index) });
    };
    // SAFETY: ggml passes the data back.
    unsafe { hook(data, (), |residency, _| residency.with_books(record)) }
}

unsafe extern "C" fn begin_call(data: *mut c_void, object: *const c_void, parent: *const c_void, is_new: bool) {
    // SAFETY: ggml passes the data back.
    unsafe { hook(data, (), |residency, _| calls::begin_engine_call(residency, object.addr(), parent.addr(), is_new)) }
}

unsafe extern "C" fn end_call(data: *mut c_void) {
    // SAFETY: ggml passes the data back.
    unsafe { hook(data, (), |residency, _| calls::end_engine_call(residency)) }
}
