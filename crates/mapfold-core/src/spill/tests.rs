use super::Shuffle;
use crate::runtime::memory::Pool;

#[test]
fn corrupt_spill_file_is_an_error() {
    let shuffle = Shuffle::new(Pool::new(0), 2);
    let mut sorter = shuffle.create_sorter(1 << 20);
    sorter.push(b"key", 3, b"value").unwrap();
    sorter.finish().unwrap();
    (0..3).for_each(|_| shuffle.spill.allocate_range(0).unwrap().0.write_at(0, b"\xff").unwrap());
    assert!(shuffle.merge().is_err_and(|error| error.to_string().contains("damaged")));
}

#[test]
fn keys_with_long_common_prefixes_merge_in_order() {
    let mut rng = fastrand::Rng::with_seed(8);
    for pool_size in [0, 1 << 30].repeat(40) {
        let (shuffle, mut keys) = (Shuffle::new(Pool::new(pool_size), 1), vec![vec![0; rng.usize(..30)]]);
        for _ in 0..300 {
            let mut key = rng.choice(&keys).unwrap().clone();
            key.truncate(key.len().saturating_sub(rng.usize(..8)));
            key.extend((0..rng.usize(..14)).map(|_| rng.u8(..2)));
            keys.push(key);
        }
        for run_keys in keys.chunks(rng.usize(10..100)) {
            let mut sorter = shuffle.create_sorter(1 << 20);
            run_keys.iter().for_each(|key| sorter.push(key, usize::MAX, &[]).unwrap());
            sorter.finish().unwrap();
        }
        let (bounds, mut merged_keys) = (shuffle.compute_bounds(rng.u64(100..5000)), Vec::new());
        for (index, lower) in bounds.iter().enumerate() {
            let mut merge = shuffle.merge_range(lower, bounds.get(index + 1).map(Vec::as_slice)).unwrap();
            while let Some(record) = merge.next_record().unwrap() {
                merged_keys.push(record.key().to_vec());
            }
        }
        keys.sort();
        assert_eq!(merged_keys, keys);
    }
}
