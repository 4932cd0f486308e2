//! A checkpoint's manifest and records: any damage to one is found, and a body with the right
//! checksum is read, or refused, like any other message.
//!
//! The input is tried as a whole file, and as the body of one.

use std::path::Path;

use drover_model::Image;
use drover_node::checkpoint::image::{self, Manifest};

use crate::{Record, assert_travels, budget};

pub fn check(input: &[u8]) -> bool {
    read::<Manifest>(input);
    let manifest = read_body::<Manifest>(input);
    let images = [Some(input), manifest.as_ref().map(|manifest| &manifest.image[..])];
    let decode = |bytes| budget::linear(bytes, || minicbor::decode::<Image>(bytes).ok());
    let images: Vec<Image> = images.into_iter().flatten().filter_map(decode).collect();
    images.iter().for_each(assert_travels);
    read_body::<image::Record>(input).is_some() || manifest.is_some() || !images.is_empty()
}

fn read<T: Record>(file: &[u8]) -> Option<T> {
    let parsed = budget::linear(file, || image::parse(Path::new("manifest"), file));
    parsed.ok().map(|(contents, _)| contents)
}

fn read_body<T: Record>(body: &[u8]) -> Option<T> {
    let mut file = image::with_head(body);
    let contents = read(&file)?;
    assert_travels(&contents);
    let chance: usize = body.iter().map(|&byte| usize::from(byte)).sum();
    let place = chance % file.len();
    assert!(read::<T>(&file[..place]).is_none(), "cut after {place} bytes");
    file[place] ^= 1 << (chance % 8);
    assert!(read::<T>(&file).is_none(), "changed at byte {place}");
    Some(contents)
}
