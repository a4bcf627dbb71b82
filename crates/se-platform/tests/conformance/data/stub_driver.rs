//! A libcuda.so.1 with no GPU behind it: `cuInit` answers the number in `STUB_STATUS`.

#[unsafe(export_name = "cuInit")]
extern "C" fn init(_flags: u32) -> u32 {
    std::env::var("STUB_STATUS").unwrap().parse().unwrap()
}
