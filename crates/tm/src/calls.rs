//! The exported functions. Each one's safety rests on the contract in `tm.h`: a pointer is null or
//! good for its stated use, and one for an event's result stays good until that is polled.

use std::ffi::{c_char, c_int, c_uint, c_void};
use std::ptr;

use drover_model::{PUBLISHED_VALUE_BYTES, TaskId, TaskSpec};
use drover_wire::task::TaskOperation;

use crate::connection::find;
use crate::events::EventId;
use crate::failure::{self, Failure, Result, guarded};
use crate::memory::{Place, text, texts};
use crate::{attach, process};

const NULL_EVENT: EventId = 0;
const ERROR_EVENT: EventId = -1;
const ERROR_NODE: c_int = -1;

#[repr(C)]
#[derive(Clone, Copy)]
struct Roots {
    me: c_uint,
    parent: c_uint,
    nodes: c_int,
    tasks: c_int,
    task_pool: c_int,
    task_list: *mut c_uint,
}

fn slot(node: c_int) -> Result<u32> {
    node.try_into().map_err(|_| Failure::NotFound)
}

fn count(length: usize) -> c_int {
    length.try_into().unwrap_or(c_int::MAX)
}

/// A request that never arrived gets no event.
fn reached<T>(outcome: Result<T>) -> Result<Result<T>> {
    match outcome {
        Err(Failure::NotConnected) => Err(Failure::NotConnected),
        outcome => Ok(outcome),
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tm_init(_info: *mut c_void, roots: *mut Roots) -> c_int {
    guarded(|| {
        // SAFETY: the contract.
        let roots = unsafe { Place::one(roots) }?;
        let connection = process::connect()?;
        roots.set(Roots {
            me: connection.me.0,
            parent: connection.parent.0,
            nodes: count(connection.slots),
            tasks: 0,
            task_pool: -1,
            task_list: ptr::null_mut(),
        });
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn tm_finalize() -> c_int {
    guarded(process::disconnect)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tm_nodeinfo(list: *mut *mut c_int, length: *mut c_int) -> c_int {
    guarded(|| {
        let slots = count(process::connection()?.slots);
        // SAFETY: the contract.
        let (list, length) = unsafe { (Place::one(list)?, Place::one(length)?) };
        // SAFETY: it takes no pointer. The caller frees the block, so it must be the C library's.
        let block = unsafe { libc::calloc(slots as usize, size_of::<c_int>()) }.cast();
        // SAFETY: the block is null, or has room for that many.
        let nodes = unsafe { Place::many(block, slots) }.map_err(|_| Failure::System)?;
        nodes.fill(&(0..slots).collect::<Vec<_>>());
        list.set(block);
        length.set(slots);
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tm_poll(
    wanted: EventId,
    event: *mut EventId,
    wait: c_int,
    error: *mut c_int,
) -> c_int {
    guarded(|| {
        let connection = process::connection()?;
        // SAFETY: the contract.
        let (event, error) = unsafe { (Place::one(event)?, Place::one(error)) };
        event.set(ERROR_EVENT);
        if wanted != NULL_EVENT {
            return Err(Failure::NotImplemented);
        }
        let error = error?;
        let (id, outcome) = connection.events.next(wait != 0)?.unwrap_or((NULL_EVENT, Ok(())));
        event.set(id);
        error.set(failure::number(outcome));
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tm_spawn(
    argc: c_int,
    argv: *const *const c_char,
    envp: *const *const c_char,
    node: c_int,
    task: *mut c_uint,
    event: *mut EventId,
) -> c_int {
    guarded(|| {
        let connection = process::connection()?;
        // SAFETY: the contract.
        let (words, environment, task, event) = unsafe {
            let words = texts(argv, argc.try_into().unwrap_or(0))?;
            (words, texts(envp, usize::MAX)?, Place::one(task)?, Place::one(event)?)
        };
        if words.first().is_none_or(|program| program.is_empty()) {
            return Err(Failure::NotFound);
        }
        let started = reached(slot(node).and_then(|slot| {
            let spec =
                TaskSpec { slot, parent: connection.me, is_relayed: false, attached_pid: None };
            Ok(TaskId::of_step(connection.tasks.start(spec, words, environment)?.0.step))
        }))?;
        event.set(connection.events.add(move || {
            task.set(started.unwrap_or(TaskId::NONE).0);
            started.map(drop)
        }));
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tm_kill(task: c_uint, signal: c_int, event: *mut EventId) -> c_int {
    guarded(|| {
        let connection = process::connection()?;
        // SAFETY: the contract.
        let event = unsafe { Place::one(event) }?;
        let signal = signal.try_into().map_err(|_| Failure::BadEnvironment)?;
        connection.tasks.change(TaskOperation::Signal { task: TaskId(task), signal })?;
        event.set(connection.events.add(|| Ok(())));
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tm_obit(task: c_uint, status: *mut c_int, event: *mut EventId) -> c_int {
    guarded(|| {
        let connection = process::connection()?;
        // SAFETY: the contract.
        let (status, event) = unsafe { (Place::one(status)?, Place::one(event)?) };
        event.set(connection.events.add_obituary(TaskId(task), status)?);
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tm_taskinfo(
    node: c_int,
    list: *mut c_uint,
    room: c_int,
    length: *mut c_int,
    event: *mut EventId,
) -> c_int {
    guarded(|| {
        let connection = process::connection()?;
        // SAFETY: the contract.
        let (list, length, event) =
            unsafe { (Place::many(list, room)?, Place::one(length)?, Place::one(event)?) };
        if list.is_empty() {
            return Err(Failure::BadEnvironment);
        }
        let running = reached(slot(node).and_then(|slot| connection.running_on(slot)))?;
        event.set(connection.events.add(move || {
            let running = running?;
            list.fill(
                &running.iter().chain([&TaskId::NONE]).map(|task| task.0).collect::<Vec<_>>(),
            );
            length.set(count(running.len()));
            Ok(())
        }));
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tm_atnode(task: c_uint, node: *mut c_int) -> c_int {
    guarded(|| {
        let connection = process::connection()?;
        // SAFETY: the contract.
        let node = unsafe { Place::one(node) }?;
        node.set(ERROR_NODE);
        node.set(count(find(&connection.tasks, TaskId(task))?.slot as usize));
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tm_rescinfo(
    node: c_int,
    buffer: *mut u8,
    room: c_int,
    event: *mut EventId,
) -> c_int {
    guarded(|| {
        let connection = process::connection()?;
        // SAFETY: the contract.
        let (buffer, event) = unsafe { (Place::many(buffer, room)?, Place::one(event)?) };
        if buffer.is_empty() {
            return Err(Failure::BadEnvironment);
        }
        let describe = |slot| connection.text(TaskOperation::Describe { slot });
        let description = reached(slot(node).and_then(describe))?;
        event.set(
            connection
                .events
                .add(move || description.map(|text| buffer.fill(&[&text[..], &[0]].concat()))),
        );
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tm_publish(
    name: *const c_char,
    value: *const u8,
    size: c_int,
    event: *mut EventId,
) -> c_int {
    guarded(|| {
        let connection = process::connection()?;
        // SAFETY: the contract.
        let (name, event) =
            unsafe { (text(name).ok_or(Failure::BadEnvironment)?, Place::one(event)?) };
        let value = match usize::try_from(size) {
            Ok(0) => &[][..],
            Ok(size @ ..=PUBLISHED_VALUE_BYTES) if !value.is_null() => {
                // SAFETY: the contract.
                unsafe { std::slice::from_raw_parts(value, size) }
            }
            _ => return Err(Failure::BadEnvironment),
        };
        let publish = TaskOperation::Publish { task: connection.me, name, value: value.into() };
        let outcome = reached(connection.tasks.change(publish).map_err(Failure::from))?;
        event.set(connection.events.add(move || outcome));
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tm_subscribe(
    task: c_uint,
    name: *const c_char,
    buffer: *mut u8,
    room: c_int,
    size: *mut c_int,
    event: *mut EventId,
) -> c_int {
    guarded(|| {
        let connection = process::connection()?;
        // SAFETY: the contract.
        let (name, buffer, size, event) = unsafe {
            let name = text(name).ok_or(Failure::BadEnvironment)?;
            (name, Place::many(buffer, room)?, Place::one(size)?, Place::one(event)?)
        };
        find(&connection.tasks, TaskId(task))?;
        let value =
            reached(connection.text(TaskOperation::Subscribe { task: TaskId(task), name }))?;
        event.set(connection.events.add(move || {
            let value = value?;
            buffer.fill(&value);
            size.set(count(value.len()));
            Ok(())
        }));
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tm_attach(
    job: *const c_char,
    _cookie: *const c_char,
    pid: libc::pid_t,
    task: *mut c_uint,
    host: *const c_char,
    _port: c_int,
) -> c_int {
    guarded(|| {
        // SAFETY: the contract.
        let (job, host, place) = unsafe { (text(job), text(host), Place::one(task)) };
        let task = attach::attach(job, pid.try_into().map_err(|_| Failure::NoProcess)?, host)?;
        place.iter().for_each(|place| place.set(task.0));
        Ok(())
    })
}

/// What PBS declares and does not provide either. Programs that name these must still load.
macro_rules! refused {
    ($($name:ident($($argument:ty),*);)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name($(_: $argument),*) -> c_int {
            guarded(|| process::connection().and(Err(Failure::NotImplemented)))
        }
    )*};
}

refused! {
    tm_notify(c_int);
    tm_alloc(*mut c_char, *mut EventId);
    tm_dealloc(c_int, *mut EventId);
    tm_create_event(*mut EventId);
    tm_destroy_event(*mut EventId);
    tm_register(*mut c_void, *mut EventId);
}
