//! Finding where MP3 or AAC frames begin, in data that starts with something else.

/// How far in the first frame may be.
pub const LONGEST_SEARCH: usize = 16 << 10;
/// This many frames must follow one another, which other data does not do by chance.
const CHAIN: usize = 8;

/// In kbit/s, for MPEG-1 layers 2 and 3, and for both in the later versions.
const BIT_RATES: [[usize; 14]; 3] = [
    [32, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 384],
    [32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320],
    [8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160],
];

pub fn first(head: &[u8]) -> Option<usize> {
    (0..head.len().min(LONGEST_SEARCH)).find(|&start| {
        let next = |&at: &usize| Some(at + length(head.get(at..)?).filter(|_| head[at + 1] == head[start + 1])?);
        std::iter::successors(Some(start), next).nth(CHAIN).is_some()
    })
}

/// That of the frame whose header this begins with.
fn length(frame: &[u8]) -> Option<usize> {
    let [sync, kind, rates, high, middle, low] = frame.first_chunk()?.map(usize::from);
    let (version, layer) = (kind >> 3 & 3, kind >> 1 & 3);
    if sync != 0xff || kind < 0xe0 || version == 1 || layer == 3 {
        return None;
    } else if layer == 0 {
        // AAC in ADTS gives its length outright, after the index of one of 13 sample rates.
        let length = (high & 3) << 11 | middle << 3 | low >> 5;
        return (kind >= 0xf0 && rates >> 2 & 15 < 13 && length > 7).then_some(length);
    }
    let (is_first_version, is_layer_3) = (version == 3, layer == 1);
    let bit_rate =
        BIT_RATES[if is_first_version { usize::from(is_layer_3) } else { 2 }].get((rates >> 4).checked_sub(1)?)?;
    let sample_rate = [44_100, 48_000, 32_000].get(rates >> 2 & 3)? >> [2, 0, 1, 0][version];
    let samples = if is_layer_3 && !is_first_version { 576 } else { 1152 };
    Some(samples / 8 * bit_rate * 1000 / sample_rate + (rates >> 1 & 1))
}
