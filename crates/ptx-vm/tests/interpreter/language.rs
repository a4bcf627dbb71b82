//! C++ on the device, optimized and as compiled for debugging.

use ptx_vm::FaultKind;

use crate::harness::{Device, line, ptx, random};

fn builds() -> [Device; 2] {
    [ptx!("language"), ptx!("language_debug")].map(Device::new)
}

#[test]
fn structs_pass_by_value_into_kernels_and_functions() {
    let offsets = [5i16, -300, 7, 11, -13, 1700];
    let mut affine = [0u8; 32];
    affine[0] = -3i8 as u8;
    affine[8..16].copy_from_slice(&0.5f64.to_le_bytes());
    affine[16..28].copy_from_slice(bytemuck::cast_slice(&offsets));
    let reference = |i: usize| {
        let (middle, tag) = (0.5 * i as f64 + f64::from(offsets[i % 6]), i * 7 % 256);
        [middle + 3.0 + 200.0, middle - 3.0 - 9.0, tag as f64 + f64::from(offsets[tag % 6])]
    };
    for mut device in builds() {
        let params = device.module.kernel("by_value").unwrap().params();
        let layout: Vec<_> =
            params.iter().map(|param| (param.offset(), param.size(), param.align())).collect();
        assert_eq!(layout, [(0, 1, 1), (8, 32, 8), (40, 2, 2), (48, 8, 8)]);
        let out = device.zeros::<[f64; 3]>(50);
        device.run("by_value", line(1, 50), &[&200u8, &affine, &-9i16, &out]);
        assert_eq!(device.download(out), (0..50).map(reference).collect::<Vec<_>>());
    }
}

#[test]
fn lanes_recurse_to_different_depths() {
    let sequence = [0, 1, 1, 2, 3, 5, 8, 13, 21, 34, 55, 89, 144];
    for mut device in builds() {
        assert_eq!(device.generate::<u32>("recursion", 39), sequence.repeat(3));
    }
}

#[test]
fn lanes_call_different_virtual_functions_and_pointers() {
    let reference =
        |t: i32| t * t * if t % 3 == 0 { 6 } else { 1 } * if t % 2 == 0 { 2 } else { -1 };
    for mut device in builds() {
        assert_eq!(
            device.generate::<i32>("indirect_calls", 40),
            (0..40).map(reference).collect::<Vec<_>>()
        );
    }
}

#[test]
fn lanes_take_different_cases_of_a_switch() {
    let program = random(60, |rng| rng.u8(..));
    let reference = |thread: u32| {
        let (mut x, mut at) = (thread, 0);
        while let Some(&op) = program.get(at as usize) {
            match (u32::from(op) + thread) % 10 {
                0 => x = x.wrapping_add(17),
                1 => x = x.wrapping_mul(3),
                2 => x = (x ^ x >> 3).wrapping_sub(at),
                3 => x = x.wrapping_sub(at),
                4 => x = !x,
                5 => x <<= 1,
                6 => x /= 5,
                7 => at += 1,
                8 => x |= 64,
                _ => x %= 1000,
            }
            at += 1;
        }
        x
    };
    for mut device in builds() {
        let (program, out) = (device.upload(&program), device.zeros::<u32>(45));
        device.run("stack_machine", line(1, 45), &[&program, &60, &out]);
        assert_eq!(device.download(out), (0..45).map(reference).collect::<Vec<_>>());
    }
}

#[test]
fn each_thread_has_its_own_local_array() {
    let rows = random(70, |rng| [(); 15].map(|()| rng.i16(..)));
    let expected: Vec<_> =
        rows.clone().iter_mut().map(|row| *row.select_nth_unstable(7).1).collect();
    for mut device in builds() {
        assert_eq!(device.map::<_, i16>("local_median", &[&rows]), expected);
    }
}

#[test]
fn one_instruction_reaches_global_shared_and_local_memory() {
    let unchanged = 100 + 2 * 200 + 3 * 300;
    let expected =
        [40_000 + 5, 10_000 + 10, 20_000 + 15].map(|change| unchanged + change).repeat(10);
    for mut device in builds() {
        assert_eq!(device.map::<_, i32>("generic_pointers", &[&[100; 30]]), expected);
    }
}

#[test]
fn variables_start_with_their_initializers_and_last_between_launches() {
    let input = [8f32, 16.0, 32.0, 64.0, 128.0];
    let taps = [0.25, 0.5, 0.25];
    let filtered = |t: usize| (0..3).map(|i| taps[(i + t) % 3] * input[t + i]).sum::<f32>();
    let expected = [7.0 + 45.0 + filtered(0), 11.0 + 45.0 + filtered(1), 45.0 + filtered(2)];
    for mut device in builds() {
        let (input, out) = (device.upload(&input), device.zeros::<f32>(3));
        device.run("variables", line(1, 3), &[&input, &out]);
        device.run("variables", line(1, 3), &[&input, &out]);
        assert_eq!(device.download(out), expected);

        let variables = device.module.variables();
        let find = |name| variables.iter().position(|variable| variable.name() == name).unwrap();
        assert_eq!(device.memory.bytes(device.variables[find("launches")]).unwrap(), [2, 0, 0, 0]);
        let describe = |name| {
            (
                variables[find(name)].is_constant(),
                variables[find(name)].size(),
                variables[find(name)].align(),
            )
        };
        assert_eq!([describe("taps"), describe("primes")], [(true, 12, 4), (false, 24, 4)]);
    }
}

#[test]
fn printf_formats_as_c_does() {
    for mut device in builds() {
        let word = device.upload(b"kernel\0");
        device.run("print", line(1, 2), &[&1234.5678f64, &word]);
        assert_eq!(
            device.memory.printed(),
            "thread 0: [  -42|42   |+0007|0xff|1099511627776|4464|a|%]\n\
             thread 1: [  -42|42   |+0007|0xff|1099511627776|4464|b|%]\n\
             kernel ke 1234.567800 -1234.57 1.235e+03 1234.57 1.23457e+09 1E-09 0x1.8p+0    1\n"
        );
    }
}

#[test]
fn a_failed_assert_names_its_condition_and_thread() {
    let mut values = [1; 80];
    values[77] = -1;
    for mut device in builds() {
        let values = device.upload(&values);
        device.run("checked", line(1, 77), &[&values]);
        let fault = device.try_run("checked", line(2, 40), &[&values]).unwrap_err();
        assert_eq!(
            (fault.kind(), fault.block(), fault.thread()),
            (FaultKind::Assert, Some([1, 0, 0]), Some([37, 0, 0]))
        );
        assert!(fault.message().contains(">= 0` failed at language.cu:"), "{fault}");
    }
}

#[test]
fn large_parameters_need_the_version_that_ptxas_asks_for() {
    let accepts = |version: &str, bytes: u32| {
        let kernel = format!(".entry k(.param .b8 p[{bytes}]) {{}}");
        let header = format!(".version {version}\n.target sm_75\n.address_size 64\n");
        ptx_vm::Module::parse(&(header + &kernel)).is_ok()
    };
    assert!(accepts("8.0", 4352) && !accepts("8.0", 4353));
    assert!(accepts("8.1", 32_764) && !accepts("8.1", 32_765));
}
