//! An IPv4 table of nftables, written in one transaction. The numbers are those of
//! `linux/netfilter/nf_tables.h`; an attribute's is given with the last word of its name.

use std::io;
use std::net::Ipv4Addr;
use std::os::fd::OwnedFd;

use libc::*;

use super::{Attributes, CREATE, CREATE_NEW, Socket};

const NFT_TABLE_F_OWNER: u32 = 2;
const LIST_ELEMENT: u16 = 1;
const REGISTER: u32 = NFT_REG_1 as u32;
const STATE_INVALID: u32 = 1;
const STATUS_SOURCE_NAT: u32 = 1 << 4;
const DIRECTION_REPLY: u8 = 1;
const NFT_PAYLOAD_L4CSUM_PSEUDOHDR: u32 = 1;
/// Where these fields are in an IP header.
const CHECKSUM: u32 = 10;
const SOURCE: u32 = 12;
const DESTINATION: u32 = 16;
const ICMP_CHECKSUM: u32 = 2;

/// Where a chain sees packets.
#[derive(Clone, Copy)]
pub struct Hook {
    kind: &'static str,
    number: c_int,
    priority: c_int,
}

impl Hook {
    pub const ARRIVING_UNTRACKED: Self = Self::filter(NF_INET_PRE_ROUTING, NF_IP_PRI_RAW);
    pub const ARRIVING_TRANSLATED: Self = Self::filter(NF_INET_PRE_ROUTING, NF_IP_PRI_NAT_DST + 1);
    pub const FORWARDING: Self = Self::filter(NF_INET_FORWARD, NF_IP_PRI_FILTER);
    pub const LEAVING_UNTRACKED: Self = Self::filter(NF_INET_LOCAL_OUT, NF_IP_PRI_RAW);
    pub const ROUTED: Self = Self::filter(NF_INET_POST_ROUTING, NF_IP_PRI_FILTER);
    pub const TRANSLATING: Self =
        Self { kind: "nat", number: NF_INET_POST_ROUTING, priority: NF_IP_PRI_NAT_SRC - 1 };

    const fn filter(number: c_int, priority: c_int) -> Self {
        Self { kind: "filter", number, priority }
    }
}

#[derive(Clone, Copy)]
pub enum Side {
    In = NFT_META_IIFNAME as isize,
    Out = NFT_META_OIFNAME as isize,
}

/// Tests, and then what happens to a packet that passes them all.
#[derive(Clone, Default)]
pub struct Rule(Attributes);

impl Rule {
    /// `numbers` are the attributes that hold one, and `more` the others.
    fn then(self, name: &str, numbers: &[(u16, u32)], more: Attributes) -> Self {
        let [name_attribute, data] = [1, 2];
        let details = numbers.iter().fold(more, |all, &(kind, value)| all.big_endian(kind, value));
        let expression = Attributes::default().text(name_attribute, name).nested(data, details);
        Self(self.0.nested(LIST_ELEMENT, expression))
    }

    fn load(self, source: &str, key: c_int) -> Self {
        let [dreg, key_attribute] = [1, 2];
        self.then(source, &[(dreg, REGISTER), (key_attribute, key as u32)], Attributes::default())
    }

    fn load_header(self, header: c_int, start: u32, bytes: u32) -> Self {
        let [dreg, base, offset, length] = [1, 2, 3, 4];
        let numbers = [(dreg, REGISTER), (base, header as u32), (offset, start), (length, bytes)];
        self.then("payload", &numbers, Attributes::default())
    }

    fn compare(self, operator: c_int, bytes: &[u8]) -> Self {
        let [sreg, op, data] = [1, 2, 3];
        let operand = Attributes::default().nested(data, value(bytes));
        self.then("cmp", &[(sreg, REGISTER), (op, operator as u32)], operand)
    }

    fn masked(self, bits: [u8; 4]) -> Self {
        let [sreg, dreg, length, mask, xor] = [1, 2, 3, 4, 5];
        let operands = Attributes::default().nested(mask, value(&bits)).nested(xor, value(&[0; 4]));
        self.then("bitwise", &[(sreg, REGISTER), (dreg, REGISTER), (length, 4)], operands)
    }

    fn immediate(self, register: u32, contents: Attributes) -> Self {
        let [dreg, data] = [1, 2];
        self.then("immediate", &[(dreg, register)], Attributes::default().nested(data, contents))
    }

    /// The interface's name starts with `prefix`.
    pub fn on(self, side: Side, prefix: &str) -> Self {
        self.load("meta", side as c_int).compare(NFT_CMP_EQ, prefix.as_bytes())
    }

    pub fn not_on(self, side: Side, prefix: &str) -> Self {
        self.load("meta", side as c_int).compare(NFT_CMP_NEQ, prefix.as_bytes())
    }

    pub fn not_at(self, side: Side, index: u32) -> Self {
        let key = match side {
            Side::In => NFT_META_IIF,
            Side::Out => NFT_META_OIF,
        };
        self.load("meta", key).compare(NFT_CMP_NEQ, &index.to_ne_bytes())
    }

    fn within(self, offset: u32, (network, length): (Ipv4Addr, u32)) -> Self {
        self.load_header(NFT_PAYLOAD_NETWORK_HEADER, offset, 4)
            .masked((u32::MAX << (32 - length)).to_be_bytes())
            .compare(NFT_CMP_EQ, &network.octets())
    }

    pub fn source_in(self, subnet: (Ipv4Addr, u32)) -> Self {
        self.within(SOURCE, subnet)
    }

    pub fn destination_in(self, subnet: (Ipv4Addr, u32)) -> Self {
        self.within(DESTINATION, subnet)
    }

    /// The kernel evaluates loads from a header inline, and calls a function for `meta`.
    pub fn udp_to(self, port: u16) -> Self {
        self.load_header(NFT_PAYLOAD_NETWORK_HEADER, 9, 1)
            .compare(NFT_CMP_EQ, &[IPPROTO_UDP as u8])
            .load_header(NFT_PAYLOAD_TRANSPORT_HEADER, 2, 2)
            .compare(NFT_CMP_EQ, &port.to_be_bytes())
    }

    /// It is below 1024.
    pub fn privileged_source_port(self) -> Self {
        self.load_header(NFT_PAYLOAD_TRANSPORT_HEADER, 0, 4)
            .masked([0xfc, 0, 0, 0])
            .compare(NFT_CMP_EQ, &[0; 4])
    }

    /// It was sent by a process of this namespace, and not by the kernel: only then has it a user.
    pub fn sent_by_process(self) -> Self {
        self.load("meta", NFT_META_SKUID).compare(NFT_CMP_NEQ, &u32::MAX.to_ne_bytes())
    }

    /// It is the first packet of a TCP connection.
    pub fn opens_connection(self) -> Self {
        let [syn, ack] = [0x02, 0x10];
        self.load("meta", NFT_META_L4PROTO)
            .compare(NFT_CMP_EQ, &[IPPROTO_TCP as u8])
            .load_header(NFT_PAYLOAD_TRANSPORT_HEADER, 12, 4)
            .masked([0, syn | ack, 0, 0])
            .compare(NFT_CMP_EQ, &[0, syn, 0, 0])
    }

    pub fn not_marked(self, mark: u32) -> Self {
        self.load("meta", NFT_META_MARK).compare(NFT_CMP_NEQ, &mark.to_ne_bytes())
    }

    pub fn reply(self) -> Self {
        self.load("ct", NFT_CT_DIRECTION).compare(NFT_CMP_EQ, &[DIRECTION_REPLY])
    }

    pub fn invalid(self) -> Self {
        self.load("ct", NFT_CT_STATE).compare(NFT_CMP_EQ, &STATE_INVALID.to_ne_bytes())
    }

    /// Its connection's source address was changed here.
    pub fn translated(self) -> Self {
        self.load("ct", NFT_CT_STATUS)
            .masked(STATUS_SOURCE_NAT.to_ne_bytes())
            .compare(NFT_CMP_NEQ, &[0; 4])
    }

    fn decide(self, decision: c_int) -> Self {
        let [verdict, code] = [2, 1];
        let decided = Attributes::default().big_endian(code, decision as u32);
        self.immediate(NFT_REG_VERDICT as u32, Attributes::default().nested(verdict, decided))
    }

    pub fn discard(self) -> Self {
        self.decide(NF_DROP)
    }

    /// Skips the rest of the chain.
    pub fn accept(self) -> Self {
        self.decide(NF_ACCEPT)
    }

    pub fn leave_untracked(self) -> Self {
        self.then("notrack", &[], Attributes::default())
    }

    pub fn masquerade(self) -> Self {
        self.then("masq", &[], Attributes::default())
    }

    /// With no memory of the connection, which would cost every packet of the namespace.
    pub fn change_source_to(self, address: Ipv4Addr) -> Self {
        self.write_address(NFT_PAYLOAD_NETWORK_HEADER, SOURCE, CHECKSUM, address)
    }

    pub fn change_destination_to(self, address: Ipv4Addr) -> Self {
        self.write_address(NFT_PAYLOAD_NETWORK_HEADER, DESTINATION, CHECKSUM, address)
    }

    pub fn icmp(self, kind: u8) -> Self {
        self.load("meta", NFT_META_L4PROTO)
            .compare(NFT_CMP_EQ, &[IPPROTO_ICMP as u8])
            .load_header(NFT_PAYLOAD_TRANSPORT_HEADER, 0, 1)
            .compare(NFT_CMP_EQ, &[kind])
    }

    /// In the header that an ICMP error quotes, by which its socket is found. The kernel checks
    /// the error's checksum, and not that header's.
    pub fn change_quoted_source_to(self, address: Ipv4Addr) -> Self {
        self.write_address(NFT_PAYLOAD_TRANSPORT_HEADER, 8 + SOURCE, ICMP_CHECKSUM, address)
    }

    fn write_address(self, header: c_int, field: u32, checksum: u32, address: Ipv4Addr) -> Self {
        let [base, offset, length, sreg, csum_type, csum_offset, csum_flags] =
            [2, 3, 4, 5, 6, 7, 8];
        let numbers = [
            (sreg, REGISTER),
            (base, header as u32),
            (offset, field),
            (length, 4),
            (csum_type, NFT_PAYLOAD_CSUM_INET as u32),
            (csum_offset, checksum),
            (
                csum_flags,
                if header == NFT_PAYLOAD_NETWORK_HEADER { NFT_PAYLOAD_L4CSUM_PSEUDOHDR } else { 0 },
            ),
        ];
        let loaded = self.immediate(REGISTER, value(&address.octets()));
        loaded.then("payload", &numbers, Attributes::default())
    }

    /// Sends a copy on to its destination, as if this host had made it.
    pub fn send_copy(self) -> Self {
        let address_register = 1;
        let loaded = self.load_header(NFT_PAYLOAD_NETWORK_HEADER, DESTINATION, 4);
        loaded.then("dup", &[(address_register, REGISTER)], Attributes::default())
    }
}

fn value(bytes: &[u8]) -> Attributes {
    Attributes::default().bytes(1, bytes)
}

/// Writes the table in the calling thread's network namespace. It lasts until the last copy of the
/// returned socket is closed, and nobody else can change or flush it.
pub fn own_table(table: &str, chains: Vec<(&str, Hook, Vec<Rule>)>) -> io::Result<OwnedFd> {
    write(table, NFT_TABLE_F_OWNER, chains)
}

/// Writes a table that lasts as long as the namespace.
pub fn add_table(table: &str, chains: Vec<(&str, Hook, Vec<Rule>)>) -> io::Result<()> {
    write(table, 0, chains).map(drop)
}

/// Deletes a table of [`own_table`] at once.
pub fn delete_table(table: &str, owner: &OwnedFd) -> io::Result<()> {
    let deletion = about(table).into_message(kind(NFT_MSG_DELTABLE), 0);
    let batch = [bracket(NFNL_MSG_BATCH_BEGIN), deletion, bracket(NFNL_MSG_BATCH_END)].concat();
    Socket(owner.try_clone()?).request(&batch)
}

const SUBSYSTEM: u16 = NFNL_SUBSYS_NFTABLES as u16;

fn bracket(kind: c_int) -> Vec<u8> {
    Attributes::after(&[&[0, 0], &SUBSYSTEM.to_be_bytes()]).into_message(kind as u16, 0)
}

fn kind(message: c_int) -> u16 {
    SUBSYSTEM << 8 | message as u16
}

/// Each message names its table in its first attribute.
fn about(table: &str) -> Attributes {
    Attributes::after(&[&[NFPROTO_IPV4 as u8, 0, 0, 0]]).text(1, table)
}

fn write(table: &str, flags: u32, chains: Vec<(&str, Hook, Vec<Rule>)>) -> io::Result<OwnedFd> {
    let [table_flags, chain_name, chain_hook, chain_type] = [2, 3, 4, 7];
    let [hook_number, hook_priority, rule_chain, rule_expressions] = [1, 2, 2, 4];

    let mut batch = bracket(NFNL_MSG_BATCH_BEGIN);
    let body = about(table).big_endian(table_flags, flags);
    batch.extend(body.into_message(kind(NFT_MSG_NEWTABLE), CREATE_NEW));
    for (name, hook, rules) in chains {
        let place = Attributes::default()
            .big_endian(hook_number, hook.number as u32)
            .big_endian(hook_priority, hook.priority as u32);
        let body = about(table).text(chain_name, name).nested(chain_hook, place);
        batch.extend(body.text(chain_type, hook.kind).into_message(kind(NFT_MSG_NEWCHAIN), CREATE));
        for rule in rules {
            let body = about(table).text(rule_chain, name).nested(rule_expressions, rule.0);
            batch.extend(body.into_message(kind(NFT_MSG_NEWRULE), CREATE | NLM_F_APPEND as u16));
        }
    }
    batch.extend(bracket(NFNL_MSG_BATCH_END));
    let socket = Socket::open(Some(rustix::net::netlink::NETFILTER))?;
    socket.request(&batch)?;
    Ok(socket.0)
}
