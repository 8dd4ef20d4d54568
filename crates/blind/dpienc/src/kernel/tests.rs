use aes::Aes128;
use aes::cipher::{BlockEncrypt, KeyInit};
use bb_manifest::TableShape;

use super::*;
use crate::{Operand, WIDTH, Wire, xor};

pub fn naive_aes(key: Block, block: Block) -> Block {
    let mut block = block.into();
    Aes128::new(&key.into()).encrypt_block(&mut block);
    block.into()
}

fn blocks(seed: u8, len: usize) -> Vec<Block> {
    (0..len as u128).map(|n| naive_aes([seed; 16], n.to_le_bytes())).collect()
}

#[test]
fn every_kernel_gives_the_fips_197_vector() {
    let block = |digits| Block::try_from(hex::decode(digits).unwrap()).unwrap();
    let key = block("000102030405060708090a0b0c0d0e0f");
    let plain = block("00112233445566778899aabbccddeeff");
    let expected = block("69c4e0d86a7b0430d8cdb78070b4c55a");
    for kernel in Kernel::available() {
        assert_eq!(Cipher::new(kernel, &key).encrypt_one(plain), expected, "{kernel}");
        let mut each = [plain];
        kernel.encrypt_each(&[key], &mut each);
        assert_eq!(each, [expected], "{kernel}");
    }
}

#[test]
fn every_kernel_equals_the_naive_one_at_every_length() {
    let key = [9; 16];
    let first_tweak = u64::from(u32::MAX) - 20;
    for kernel in Kernel::available() {
        println!("checking the {kernel} kernel");
        let cipher = Cipher::new(kernel, &key);
        for len in 0..=100 {
            let (keys, input) = (blocks(1, len), blocks(2, len));
            let (mut fixed, mut each, mut hashed) = (input.clone(), input.clone(), input.clone());
            cipher.encrypt(&mut fixed);
            kernel.encrypt_each(&keys, &mut each);
            cipher.hash(first_tweak, &mut hashed);
            let mut tweaked = keys.clone();
            cipher.hash_tweaked(&input, &mut tweaked);
            for at in 0..len {
                let once = naive_aes(key, input[at]);
                let tweak = u128::from(first_tweak + at as u64).to_le_bytes();
                assert_eq!(fixed[at], once, "{kernel} {at}/{len}");
                assert_eq!(each[at], naive_aes(keys[at], input[at]), "{kernel} {at}/{len}");
                let hash = xor(naive_aes(key, xor(once, tweak)), once);
                assert_eq!(hashed[at], hash, "{kernel} {at}/{len}");
                let hash = xor(naive_aes(key, xor(once, keys[at])), once);
                assert_eq!(tweaked[at], hash, "{kernel} {at}/{len}");
            }
        }
    }
}

#[test]
fn every_kernel_places_entries_as_the_portable_one_does() {
    let shapes = [(4, 3), (12, 47), (16, 20)];
    for ((segment_bits, segments), len) in shapes.into_iter().cycle().zip(0..=100) {
        let (shape, entries) =
            (TableShape { seed: [0; 16], segment_bits, segments }, blocks(1, len));
        let place = |kernel| {
            let (mut places, mut products) = (entries.clone(), entries.clone());
            let cipher = Cipher::new(kernel, &[9; 16]);
            cipher.place(&shape, &[0xe7; 16], &entries, &mut places, &mut products, drop);
            (places, products)
        };
        for kernel in Kernel::available() {
            assert!(place(kernel) == place(Kernel(Backend::Portable)), "{kernel} {len}");
        }
    }
}

#[test]
fn every_kernel_garbles_as_the_portable_one_does() {
    let wires = [1, 2].map(|seed| Wire(blocks(seed, WIDTH).try_into().unwrap()));
    let garble = |kernel| {
        let (cipher, delta) = (Cipher::new(kernel, &[9; 16]), [0x35; 16]);
        let (mut permuted, mut output, mut rows) = <([[Wire; 2]; 2], _, _)>::default();
        (0..2).for_each(|nth| cipher.permute_both(&delta, &wires[nth], &mut permuted[nth]));
        let operands = [0, 1].map(|nth| Operand { zeros: &wires[nth], permuted: &permuted[nth] });
        let first_gate = (1 << 63) + u64::from(u32::MAX) - 20;
        cipher.garble_and(&delta, first_gate, &operands, &mut output, &mut rows);
        (output, rows)
    };
    for kernel in Kernel::available() {
        assert_eq!(garble(kernel), garble(Kernel(Backend::Portable)), "{kernel}");
    }
}
