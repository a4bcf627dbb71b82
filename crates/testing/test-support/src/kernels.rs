//! Kernels that every platform has.

use se_platform::{DeviceAddress, HostKernel, Kernel, PlatformKind, Result, StreamExecutor};

/// Kernels with one signature on every platform. Elements and numbers are `u32`, sums wrap, and any
/// grid along x will do: `LaunchDims::single()` as well as `LaunchDims::linear(n)`.
#[derive(Clone, Debug)]
pub struct Kernels {
    /// `(out, first, n)`: `out[i] = first + i`.
    pub iota: Kernel,
    /// `(data, value, n)`: `data[i] += value`.
    pub add_constant: Kernel,
    /// `(a, b, c, n)`: `c[i] = a[i] + b[i]`.
    pub add: Kernel,
    /// `(from, to, n)`: `to[i] = from[i]`.
    pub copy: Kernel,
    /// `()`: does nothing.
    pub empty: Kernel,
    /// `(counter, predicate)`: takes 1 from `counter[0]` unless it is 0, then writes the byte
    /// `predicate[0] = counter[0] > 0`.
    pub count_down: Kernel,
    /// `(table, out, rows, n)`: `out[i]` is the sum of `table[row][i]`. The table holds 8-byte
    /// device addresses.
    pub sum_rows: Kernel,
    /// `()`: traps on CUDA, which ruins the device, and panics on the host, which fails the stream.
    pub fault: Kernel,
}

impl Kernels {
    /// The kernels as CUDA loads them.
    pub const PTX: &str = include_str!("kernels.ptx");

    /// Loads them for one device.
    ///
    /// # Errors
    /// The driver's.
    pub fn load(executor: &StreamExecutor) -> Result<Self> {
        if executor.platform().kind() == PlatformKind::Host {
            return Ok(Self::host());
        }
        let module = executor.load_ptx(Self::PTX)?;
        Ok(Self {
            iota: module.kernel("iota")?,
            add_constant: module.kernel("add_constant")?,
            add: module.kernel("add")?,
            copy: module.kernel("copy")?,
            empty: module.kernel("empty")?,
            count_down: module.kernel("count_down")?,
            sum_rows: module.kernel("sum_rows")?,
            fault: module.kernel("fault")?,
        })
    }

    fn host() -> Self {
        Self {
            iota: HostKernel::new("iota", iota).into(),
            add_constant: HostKernel::new("add_constant", add_constant).into(),
            add: HostKernel::new("add", add).into(),
            copy: HostKernel::new("copy", copy).into(),
            empty: HostKernel::new("empty", || ()).into(),
            count_down: HostKernel::new("count_down", count_down).into(),
            sum_rows: HostKernel::new("sum_rows", sum_rows).into(),
            fault: HostKernel::new("fault", fault).into(),
        }
    }
}

fn iota(out: &mut [u32], first: u32, n: u32) {
    (0..n).for_each(|i| out[i as usize] = first.wrapping_add(i));
}

fn add_constant(data: &mut [u32], value: u32, n: u32) {
    data[..n as usize].iter_mut().for_each(|element| *element = element.wrapping_add(value));
}

fn add(a: &[u32], b: &[u32], c: &mut [u32], n: u32) {
    (0..n as usize).for_each(|i| c[i] = a[i].wrapping_add(b[i]));
}

fn copy(from: &[u32], to: &mut [u32], n: u32) {
    to[..n as usize].copy_from_slice(&from[..n as usize]);
}

fn count_down(counter: &mut [u32], predicate: &mut [u8]) {
    counter[0] = counter[0].saturating_sub(1);
    predicate[0] = u8::from(counter[0] > 0);
}

fn sum_rows(table: &[DeviceAddress], out: &mut [u32], rows: u32, n: u32) {
    for (i, sum) in out[..n as usize].iter_mut().enumerate() {
        // SAFETY: whoever launches this lends it `n` elements at each address of the table.
        let element = |row: &DeviceAddress| unsafe { row.as_ptr().cast::<u32>().add(i).read() };
        *sum = table[..rows as usize].iter().map(element).fold(0, u32::wrapping_add);
    }
}

fn fault() {
    panic!("the test asked for a fault");
}
