//! Files that the release wrote open whole. The crate's README says how they were made.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use se_memory::allocator::{BlockState, Snapshot, Trace, TraceEvent};
use xla_literal::{
    Contents, ElementType, Literal, ReadOptions, bf16, load, npy, npz, proto, safetensors,
};
use xla_service::ExecutionProfile;

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

fn file(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("files").join(name)
}

fn matrix() -> Result<Literal> {
    Ok(Literal::from_vec(vec![1.0f32, -2.5, 3.0, 4.0, 5.0, 6.5], &[2, 3])?)
}

/// Three elements of each type, named after it, and then the arrays that all the files share.
fn arrays(types: &str, matrix: Literal) -> Result<Vec<(String, Literal)>> {
    let mut arrays = Vec::new();
    for name in types.split(' ') {
        let mut array = Literal::zeros(&format!("{name}[3]").parse()?)?;
        for (index, byte) in array.as_bytes_mut()?.iter_mut().enumerate() {
            *byte = if name == "pred" { index % 2 } else { 129 + 37 * index } as u8;
        }
        arrays.push((name.to_owned(), array));
    }
    arrays.push(("layer/größe".into(), matrix));
    arrays.push(("scalar".into(), Literal::scalar(-7i64)));
    arrays.push(("empty".into(), Literal::from_vec(Vec::<u8>::new(), &[0, 2])?));
    Ok(arrays)
}

#[test]
fn npy_files() -> Result {
    assert_eq!(npy::read(file("columns.npy"))?, matrix()?);
    assert_eq!(load(file("columns.npy"))?, Contents::Value(matrix()?));

    let (mut reader, mut rows) = (npy::Reader::open(file("rows.npy"))?, [0i16; 6]);
    assert_eq!((reader.read_rows(&mut rows)?, reader.dims()), (3, &[3, 2][..]));
    assert_eq!(rows, [1, -2, 300, 4, 5, -32768]);

    let untyped =
        npy::read_with(file("bf16.npy"), &ReadOptions::new().untyped_as(ElementType::Bf16))?;
    assert_eq!(untyped, Literal::from(vec![bf16::ONE, bf16::from_f32(-0.5)]));
    Ok(())
}

#[test]
fn npz_files() -> Result {
    let types = "pred s8 s16 s32 s64 u8 u16 u32 u64 f16 f32 f64 c64 c128";
    let expected = BTreeMap::from_iter(arrays(types, matrix()?)?);
    for path in ["stored.npz", "deflated.npz"].map(file) {
        let named = npz::read(&path)?;
        assert_eq!(load(&path)?, Contents::Named(named.clone()));
        assert_eq!(BTreeMap::from_iter(named), expected);
    }
    Ok(())
}

#[test]
fn a_safetensors_file() -> Result {
    let types = "pred s8 s16 s32 s64 u8 u16 u32 u64 f16 bf16 f32 f64 c64 \
                 f8e4m3fn f8e4m3fnuz f8e5m2 f8e5m2fnuz f8e8m0fnu";
    let named = safetensors::read(file("arrays.safetensors"))?;
    assert_eq!(load(file("arrays.safetensors"))?, Contents::Named(named.clone()));
    let metadata = [("format".into(), "pt".into()), ("note".into(), "\"ß\"\n".into())];
    assert_eq!(*named.metadata(), BTreeMap::from(metadata));
    assert_eq!(BTreeMap::from_iter(named), BTreeMap::from_iter(arrays(types, matrix()?)?));
    Ok(())
}

#[test]
fn a_literal_proto() -> Result {
    let types = "pred s8 s16 s32 s64 u8 u16 u32 u64 f16 bf16 f32 f64 c64 c128 \
                 f8e3m4 f8e4m3 f8e4m3fn f8e4m3fnuz f8e4m3b11fnuz f8e5m2 f8e5m2fnuz f8e8m0fnu";
    let columns = matrix()?.relayout(&"f32[2,3]{0,1}".parse()?)?;
    let every_type = Literal::tuple(arrays(types, columns)?.into_iter().map(|(_, array)| array))?;
    let expected = Literal::tuple([every_type, Literal::token(), Literal::tuple([])?])?;
    assert_eq!(proto::read(file("tuple.pb"))?, expected);
    assert_eq!(proto::encode(&expected)?, fs::read(file("tuple.pb"))?);
    assert_eq!(load(file("tuple.pb"))?, Contents::Value(expected));
    Ok(())
}

#[test]
fn an_allocation_trace() -> Result {
    let trace: Trace = fs::read_to_string(file("allocations.trace"))?.parse()?;
    let events = trace.events().iter().map(|event| match *event {
        TraceEvent::Allocate { id, bytes, .. } => (id, Some(bytes)),
        TraceEvent::Free { id, .. } => (id, None),
        other => panic!("{other:?} is not in the file"),
    });
    let allocations = (1..).zip([300, 1000, 1, 5000, 2000, 3 << 20].map(Some));
    let frees = [6, 2, 4].map(|id| (id, None));
    assert_eq!(Vec::from_iter(events), Vec::from_iter(allocations.chain(frees)));
    Ok(())
}

#[test]
fn allocator_snapshots() -> Result {
    use BlockState::{Cached, Live, Pending, Unmapped};

    for (name, address, size, page_size, reserved, peak_reserved) in [
        ("snapshot-paged.json", 140_188_089_057_280, 128 << 20, Some(2 << 20), 2 << 20, 4 << 20),
        ("snapshot-regions.json", 140_188_223_762_432, 512 << 10, None, 512 << 10, 3584 << 10),
    ] {
        let snapshot: Snapshot = serde_json::from_slice(&fs::read(file(name))?)?;
        assert_eq!(snapshot.version, 1);
        let (stats, tail) = (&snapshot.stats, reserved - 8960);
        assert_eq!((stats.allocations, stats.live_allocations), (6, 3));
        assert_eq!((stats.live_bytes, stats.peak_live_bytes), (2816, 3_154_688));
        assert_eq!((stats.largest_allocation, stats.largest_free_bytes), (3 << 20, tail));
        assert_eq!((stats.pending_bytes, stats.cached_bytes), (5120, 1024 + tail));
        assert_eq!((stats.reserved_bytes, stats.peak_reserved_bytes), (reserved, peak_reserved));
        assert_eq!((stats.limit, stats.maps, stats.unmaps), (8 << 20, 2, 1));

        let [segment] = &snapshot.segments[..] else { panic!("{name} has one segment") };
        assert_eq!((segment.address, segment.size, segment.page_size), (address, size, page_size));
        let mut expected = vec![
            (0, 512, Live, Some(1), Some(300), Some("bias \"b\"")),
            (512, 1024, Cached, None, None, None),
            (1536, 256, Live, Some(3), Some(1), None),
            (1792, 5120, Pending, None, None, None),
            (6912, 2048, Live, Some(5), Some(2000), None),
            (8960, tail as u64, Cached, None, None, None),
        ];
        expected.extend(page_size.map(|page| (page, size - page, Unmapped, None, None, None)));
        let blocks = segment.blocks.iter().map(|block| {
            let (offset, label) = (block.address - address, block.label.as_deref());
            (offset, block.size, block.state, block.id, block.requested_size, label)
        });
        assert_eq!(Vec::from_iter(blocks), expected, "{name}");
    }
    Ok(())
}

#[test]
fn an_execution_profile() -> Result {
    let profile: ExecutionProfile = serde_json::from_slice(&fs::read(file("profile.json"))?)?;
    assert!(profile.compilation_cache_hit);
    assert_eq!((profile.compile_time_ms, profile.compute_cycle_count), (12, 3400));
    assert_eq!(profile.compute_time_ns, 18_762_542);
    assert_eq!(profile.compute_and_transfer_time_ns, 19_049_570);
    Ok(())
}
