//! The PMI-1 and PMI-2 server, on a socket that each task inherits.

use std::io;
use std::os::fd::OwnedFd;

use drover_model::Escaped;
use rustix::io::Errno;
use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType};

use super::Progress;
use super::dialect::{MESSAGE_BYTES, Request, Version, number};
use super::keys::{KEY_BYTES, Keys, VALUE_BYTES};
use super::layout::Layout;
use crate::supervisor::poller::{EventFlags, Poller, Source, Watched};

const NAME_BYTES: usize = 256;
const OK: (&str, &[u8]) = ("rc", b"0");
const FAILED: (&str, &[u8]) = ("rc", b"-1");
const UNSUPPORTED: &[u8] = b"not_supported_under_srun__use_mpirun";

#[derive(Default)]
struct Rank {
    socket: Option<Watched<OwnedFd>>,
    version: Version,
    input: Vec<u8>,
    /// Each is answered later.
    barrier: Option<Request>,
    wanted_attribute: Option<Request>,
}

pub struct Classic {
    name: String,
    /// By local id.
    ranks: Vec<Rank>,
    /// What the last barrier made known everywhere, and what was put here since.
    shared: Keys,
    fresh: Keys,
    /// PMI-2's, which never leave the node.
    attributes: Keys,
    mapping: Option<Option<String>>,
    in_barrier: usize,
    has_contributed: bool,
}

impl Classic {
    pub fn new(name: String, tasks: usize) -> Self {
        Self {
            name,
            ranks: (0..tasks).map(|_| Rank::default()).collect(),
            shared: Keys::default(),
            fresh: Keys::default(),
            attributes: Keys::default(),
            mapping: None,
            in_barrier: 0,
            has_contributed: false,
        }
    }

    /// Returns the task's end.
    pub fn connect(&mut self, poller: &Poller, local: usize) -> io::Result<OwnedFd> {
        let (ours, theirs) = rustix::net::socketpair(
            AddressFamily::UNIX,
            SocketType::STREAM,
            SocketFlags::CLOEXEC,
            None,
        )?;
        let socket = poller.watch(ours, Source::Rank, local).wanting(EventFlags::IN)?;
        self.ranks[local].socket = Some(socket);
        Ok(theirs)
    }

    pub fn disconnect(&mut self, local: usize) {
        self.ranks[local].socket = None;
    }

    /// Reads once and answers. The error says what was wrong with the rank's words.
    pub fn hear(
        &mut self,
        layout: &Layout,
        (rank, local): (u32, usize),
        progress: &mut Vec<Progress>,
    ) -> Result<(), String> {
        let Rank { socket: Some(socket), input, .. } = &mut self.ranks[local] else {
            return Ok(());
        };
        let mut buffer = [0; MESSAGE_BYTES];
        match rustix::net::recv(&**socket, &mut buffer, RecvFlags::DONTWAIT) {
            Ok((count @ 1.., _)) => input.extend(&buffer[..count]),
            Err(Errno::AGAIN) => {}
            _ => self.disconnect(local),
        }
        loop {
            let state = &mut self.ranks[local];
            let Some((request, length)) = Request::parse(state.version, &state.input)? else {
                return Ok(());
            };
            state.input.drain(..length);
            if let Some(reply) = self.answer(layout, (rank, local), request, progress)? {
                self.send(local, &reply)?;
            }
        }
    }

    fn send(&mut self, local: usize, reply: &[u8]) -> Result<(), String> {
        let Some(socket) = &self.ranks[local].socket else { return Ok(()) };
        match rustix::net::send(&**socket, reply, SendFlags::DONTWAIT | SendFlags::NOSIGNAL) {
            Ok(count) if count == reply.len() => Ok(()),
            Ok(_) | Err(Errno::AGAIN) => Err("a rank does not read its replies".to_owned()),
            // Its death is judged when it is reaped.
            Err(_) => Ok(()),
        }
    }

    fn answer(
        &mut self,
        layout: &Layout,
        (rank, local): (u32, usize),
        request: Request,
        progress: &mut Vec<Progress>,
    ) -> Result<Option<Vec<u8>>, String> {
        let text = |number: usize| number.to_string().into_bytes();
        let size = || text(layout.size() as usize);
        Ok(Some(match request.command() {
            b"init" => {
                let is_two = request.get("pmi_version") == Some(b"2");
                self.ranks[local].version = if is_two { Version::Two } else { Version::One };
                progress.push(Progress::Began(rank));
                let (major, minor) = if is_two { (b"2", b"0") } else { (b"1", b"1") };
                let fields = [OK, ("pmi_version", major), ("pmi_subversion", minor)];
                request.reply("response_to_init", &fields)
            }
            b"fullinit" => request.reply(
                "",
                &[
                    OK,
                    ("pmi-version", b"2"),
                    ("pmi-subversion", b"0"),
                    ("rank", &text(rank as usize)),
                    ("size", &size()),
                    ("appnum", b"0"),
                    ("debugged", b"FALSE"),
                    ("pmiverbose", b"FALSE"),
                ],
            ),
            b"get_maxes" => request.reply(
                "maxes",
                &[
                    OK,
                    ("kvsname_max", &text(NAME_BYTES)),
                    ("keylen_max", &text(KEY_BYTES)),
                    ("vallen_max", &text(VALUE_BYTES)),
                ],
            ),
            b"get_appnum" => request.reply("appnum", &[OK, ("appnum", b"0")]),
            b"get_universe_size" => request.reply("universe_size", &[OK, ("size", &size())]),
            b"get_my_kvsname" => {
                request.reply("my_kvsname", &[OK, ("kvsname", self.name.as_bytes())])
            }
            b"job-getid" => request.reply("", &[OK, ("jobid", self.name.as_bytes())]),
            b"put" | b"kvs-put" => {
                self.fresh.put(request.require("key")?, request.require("value")?)?;
                request.reply("put_result", &[OK])
            }
            b"get" | b"kvs-get" | b"info-getjobattr" => match request.require("key")? {
                b"PMI_process_mapping" => {
                    let mapping =
                        self.mapping.get_or_insert_with(|| layout.process_mapping(VALUE_BYTES - 1));
                    found(&request, mapping.as_deref().map(str::as_bytes))
                }
                b"universeSize" => found(&request, Some(&size())),
                key => found(&request, self.fresh.get(key).or(self.shared.get(key))),
            },
            b"info-putnodeattr" => {
                self.put_attribute(request.require("key")?, request.require("value")?)?;
                request.reply("", &[OK])
            }
            b"info-getnodeattr" => match self.attributes.get(request.require("key")?) {
                None if request
                    .get("wait")
                    .is_some_and(|wait| wait.eq_ignore_ascii_case(b"true")) =>
                {
                    self.ranks[local].wanted_attribute = Some(request);
                    return Ok(None);
                }
                value => found(&request, value),
            },
            b"barrier_in" | b"kvs-fence" => {
                if self.ranks[local].barrier.replace(request).is_some() {
                    return Err("it entered a barrier twice".to_owned());
                }
                self.in_barrier += 1;
                return Ok(None);
            }
            b"finalize" => {
                progress.push(Progress::Finalized(rank));
                request.reply("finalize_ack", &[OK])
            }
            b"abort" => {
                let code = request.get("exitcode").and_then(number).unwrap_or(1);
                let message = request.get("msg").or(request.get("message")).unwrap_or_default();
                progress.push(Progress::Aborted { rank, code, message: message.into() });
                return Ok(None);
            }
            // One reply follows the last of the messages that describe a spawn.
            b"spawn" if request.get("spawnssofar") != request.get("totspawns") => return Ok(None),
            b"spawn" => refuse(&request, "spawn_result"),
            b"publish_name" => refuse(&request, "publish_result"),
            b"unpublish_name" => refuse(&request, "unpublish_result"),
            b"lookup_name" => refuse(&request, "lookup_result"),
            b"name-publish" | b"name-unpublish" | b"name-lookup" | b"job-connect"
            | b"job-disconnect" | b"ring" => refuse(&request, ""),
            other => return Err(format!("\"{}\" is no command", Escaped(other))),
        }))
    }

    fn put_attribute(&mut self, key: &[u8], value: &[u8]) -> Result<(), String> {
        self.attributes.put(key, value)?;
        for local in 0..self.ranks.len() {
            let wanted = &mut self.ranks[local].wanted_attribute;
            if let Some(request) = wanted.take_if(|request| request.get("key") == Some(key)) {
                self.send(local, &found(&request, Some(value)))?;
            }
        }
        Ok(())
    }

    /// Whether a rank waits for the others on this node.
    pub fn is_gathering(&self) -> bool {
        self.in_barrier > 0 && !self.has_contributed
    }

    /// This node's new keys, once, when all of its ranks are in the barrier.
    pub fn take_contribution(&mut self) -> Option<Vec<u8>> {
        (self.is_gathering() && self.in_barrier == self.ranks.len()).then(|| {
            self.has_contributed = true;
            std::mem::take(&mut self.fresh).pack()
        })
    }

    /// Ends the barrier, with the contributions of all nodes.
    pub fn release(&mut self, pack: &[u8]) -> Result<(), String> {
        self.shared.unpack(pack)?;
        (self.in_barrier, self.has_contributed) = (0, false);
        for local in 0..self.ranks.len() {
            if let Some(request) = self.ranks[local].barrier.take() {
                self.send(local, &request.reply("barrier_out", &[OK]))?;
            }
        }
        Ok(())
    }
}

fn found(request: &Request, value: Option<&[u8]>) -> Vec<u8> {
    let fields: &[(&str, &[u8])] = match (request.version, value) {
        (Version::One, Some(value)) => &[OK, ("value", value)],
        (Version::One, None) => &[FAILED, ("msg", b"key_not_found")],
        (Version::Two, Some(value)) => &[OK, ("found", b"TRUE"), ("value", value)],
        (Version::Two, None) => &[OK, ("found", b"FALSE")],
    };
    request.reply("get_result", fields)
}

fn refuse(request: &Request, name: &str) -> Vec<u8> {
    let field = if request.version == Version::One { "msg" } else { "errmsg" };
    request.reply(name, &[FAILED, (field, UNSUPPORTED)])
}
