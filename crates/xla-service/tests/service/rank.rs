//! A process's place under each launcher.

use xla_service::{Code, Rank, Result};

fn rank(environment: &str) -> Result<Rank> {
    let variables = || environment.split(' ').filter_map(|variable| variable.split_once('='));
    Rank::from_variables(|name| Some(variables().find(|(known, _)| *known == name)?.1.to_owned()))
}

#[test]
fn each_launcher_is_read_and_the_innermost_counts() -> Result<()> {
    let slurm = "SLURM_PROCID=1 SLURM_STEP_NUM_TASKS=2 SLURM_LOCALID=0";
    for (environment, expected) in [
        ("", (0, 1, 0)),
        ("RANK=5 WORLD_SIZE=8 LOCAL_RANK=1", (5, 8, 1)),
        ("OMPI_COMM_WORLD_RANK=3 OMPI_COMM_WORLD_SIZE=4 OMPI_COMM_WORLD_LOCAL_RANK=1", (3, 4, 1)),
        ("PMI_RANK=2 PMI_SIZE=3", (2, 3, 2)),
        (slurm, (1, 2, 0)),
        (&format!("{slurm} PMI_RANK=1 PMI_SIZE=2"), (1, 2, 0)),
        (&format!("{slurm} PMI_RANK=5 PMI_SIZE=8 MPI_LOCALRANKID=1"), (5, 8, 1)),
        (&format!("{slurm} RANK=6 WORLD_SIZE=8 LOCAL_RANK=2"), (6, 8, 2)),
        ("SLURM_PROCID=0 SLURM_NTASKS=4 RANK=captain", (0, 1, 0)),
    ] {
        let rank = rank(environment)?;
        assert_eq!((rank.index(), rank.count(), rank.local_index()), expected, "{environment}");
    }
    Ok(())
}

#[test]
fn a_bad_variable_is_named() {
    for (environment, message) in [
        ("RANK=2 WORLD_SIZE=2", "RANK is 2, but WORLD_SIZE is 2"),
        ("RANK=0 WORLD_SIZE=0", "WORLD_SIZE is 0"),
        ("RANK=-1 WORLD_SIZE=2", "RANK is \"-1\""),
        ("RANK=0 WORLD_SIZE=2 LOCAL_RANK=", "LOCAL_RANK is \"\""),
    ] {
        let error = rank(environment).unwrap_err();
        assert_eq!(error.code(), Code::InvalidArgument);
        assert!(error.to_string().contains(message), "{error}");
    }
}

#[test]
fn devices_go_by_local_rank_and_wrap_around() -> Result<()> {
    let rank = rank("RANK=5 WORLD_SIZE=8 LOCAL_RANK=1")?;
    assert_eq!(rank.device_ordinals(2, 4)?, [2, 3]);
    assert_eq!(rank.device_ordinals(2, 3)?, [2, 0]);
    assert_eq!(rank.device_ordinals(1, 1)?, [0]);
    assert!(rank.device_ordinals(0, 0)?.is_empty());
    assert_eq!(rank.device_ordinals(2, 1).unwrap_err().code(), Code::ResourceExhausted);
    Ok(())
}

#[test]
fn shares_are_even_and_cover_every_item_once() -> Result<()> {
    for items in [0, 2, 1797, usize::MAX] {
        let mut next = 0;
        for index in 0..5 {
            let share = rank(&format!("RANK={index} WORLD_SIZE=5"))?.share_of(items);
            assert_eq!(share.start, next);
            assert!(share.len() - items / 5 <= 1);
            next = share.end;
        }
        assert_eq!(next, items);
    }
    Ok(())
}
