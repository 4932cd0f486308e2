//! Traffic control. The layouts are those of `linux/pkt_sched.h` and `linux/pkt_cls.h`.

use std::io;

use libc::{ETH_P_ALL, RTM_NEWQDISC, RTM_NEWTFILTER, TCA_KIND, TCA_OPTIONS};

use super::{Attributes, CREATE, Links};

const TC_H_CLSACT: u32 = 0xffff_fff1;
const CLSACT_HANDLE: u32 = 0xffff_0000;
const CLSACT_EGRESS: u32 = 0xffff_fff3;
const TCA_U32_SEL: u16 = 5;
const TCA_U32_ACT: u16 = 7;
const TC_U32_TERMINAL: u8 = 1;
const TCA_ACT_KIND: u16 = 1;
const TCA_ACT_OPTIONS: u16 = 2;
const TC_ACT_STOLEN: u32 = 4;
const TCA_MIRRED_PARMS: u16 = 2;
const TCA_EGRESS_REDIR: u32 = 1;
const TC_H_ROOT: u32 = u32::MAX;
const TCA_TBF_PARMS: u16 = 1;
const TCA_TBF_RATE64: u16 = 4;
const TCA_TBF_BURST: u16 = 6;
const TC_LINKLAYER_ETHERNET: u8 = 1;
/// A whole segmentation buffer must fit in a rate cap's bucket.
const LEAST_BURST: u64 = 80 << 10;

fn about_queue(index: u32, handle: u32, parent: u32, info: u32) -> Attributes {
    Attributes::after(&[[0, index, handle, parent, info].map(u32::to_ne_bytes).as_flattened()])
}

impl Links {
    /// A token bucket that holds 10 ms of traffic, with a queue of 50 ms before it.
    pub fn cap_rate(&self, index: u32, bits_per_second: u64) -> io::Result<()> {
        let rate = bits_per_second / 8;
        let narrow = |bytes: u64| u32::try_from(bytes).unwrap_or(u32::MAX);
        let burst = narrow((rate / 100).max(LEAST_BURST));
        let limit = narrow(rate / 20 + u64::from(burst));
        let average =
            [&[0, TC_LINKLAYER_ETHERNET, 0, 0, 0, 0, 0, 0], &narrow(rate).to_ne_bytes()[..]];
        let parameters = [&average.concat()[..], &[0; 12], &limit.to_ne_bytes(), &[0; 8]].concat();
        let options = Attributes::default()
            .bytes(TCA_TBF_PARMS, &parameters)
            .bytes(TCA_TBF_RATE64, &rate.to_ne_bytes())
            .number(TCA_TBF_BURST, burst);
        let body = about_queue(index, 0, TC_H_ROOT, 0).text(TCA_KIND, "tbf");
        self.request(RTM_NEWQDISC, CREATE, body.nested(TCA_OPTIONS, options))
    }

    /// All that one interface sends first passes the queue of an ifb, which hands it back.
    pub fn send_through(&self, index: u32, ifb: u32) -> io::Result<()> {
        let hooks = about_queue(index, CLSACT_HANDLE, TC_H_CLSACT, 0).text(TCA_KIND, "clsact");
        self.request(RTM_NEWQDISC, CREATE, hooks)?;
        let redirect = [0, 0, TC_ACT_STOLEN, 0, 0, TCA_EGRESS_REDIR, ifb].map(u32::to_ne_bytes);
        let redirect = Attributes::default().bytes(TCA_MIRRED_PARMS, redirect.as_flattened());
        let action =
            Attributes::default().text(TCA_ACT_KIND, "mirred").nested(TCA_ACT_OPTIONS, redirect);
        // With no keys it matches every packet.
        let selector = [&[TC_U32_TERMINAL][..], &[0; 15]].concat();
        let options = Attributes::default()
            .bytes(TCA_U32_SEL, &selector)
            .nested(TCA_U32_ACT, Attributes::default().nested(1, action));
        let filter = about_queue(index, 0, CLSACT_EGRESS, (ETH_P_ALL as u16).to_be().into());
        self.request(
            RTM_NEWTFILTER,
            CREATE,
            filter.text(TCA_KIND, "u32").nested(TCA_OPTIONS, options),
        )
    }
}
