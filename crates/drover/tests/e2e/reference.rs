//! What `drover generate` makes from the tables of options and settings.

use crate::harness::{Cluster, lacks_program, source};

#[test]
fn the_committed_reference_pages_are_current() {
    let (cluster, committed) = (Cluster::not_started(), source("docs/reference"));
    let line =
        format!("drover generate reference fresh && diff -ru '{}' fresh", committed.display());
    let diff = cluster.run(&line);
    let remedy = "run target/debug/drover generate reference docs/reference";
    assert!(diff.status == 0, "{remedy}\n{}{}", diff.stdout, diff.stderr);
}

#[test]
fn manual_pages_render_and_have_every_option_of_the_help() {
    if lacks_program("groff") {
        return;
    }
    let cluster = Cluster::not_started();
    cluster.output("drover generate manuals man");
    assert_eq!(cluster.run("groff -man -z -ww -Tutf8 -rLL=400n man/*/*").stderr, "");
    let missing = cluster.output(
        r"for name in up import sbatch srun sacct qsub pbsdsh; do
            groff -man -Tascii -P-cbou -rLL=400n man/man1/drover-$name.1 >page
            drover $name --help | grep -oE -- ' --[a-z-]+' | sort -u | while read -r option; do
                grep -qF -- $option page || echo $name $option
            done
        done",
    );
    assert_eq!(missing, "");
    let settings = cluster.output("groff -man -Tascii -P-cbou -rLL=400n man/man5/drover.toml.5");
    assert!(settings.contains("[[partition]]") && settings.contains(r#"Default: "30s"."#));
}

/// `complete` is a command line that prints the completions of the text in `$TYPED`.
fn completes(shell: &str, complete: &str) {
    if lacks_program(shell) {
        return;
    }
    let cluster = Cluster::not_started();
    cluster.output(&format!("drover generate completions {shell} >_drover"));
    for (typed, expected) in [
        ("drover migr", "migrate"),
        ("drover up --gp", "--gpus"),
        ("drover sbatch --checkpoint-s", "--checkpoint-signal"),
        ("drover pbs-config --cf", "--cflags"),
    ] {
        let offered = cluster.output(&format!("export TYPED='{typed}'; {complete}"));
        assert!(offered.contains(expected), "{typed}: {offered}");
    }
}

#[test]
fn bash_completes_commands_and_their_options() {
    completes(
        "bash",
        r#". ./_drover; COMP_WORDS=($TYPED); COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
        _drover drover "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"; echo "${COMPREPLY[@]}""#,
    );
}

#[test]
fn zsh_completes_commands_and_their_options() {
    // It completes only at a terminal. Ctrl-A and what follows print the completed line.
    completes(
        "zsh",
        r#"zsh -fc 'zmodload zsh/zpty; zpty inner zsh -fi
        zpty -w inner "bindkey -e; fpath=(\$PWD \$fpath); autoload compinit; compinit -u -D; echo READY\$?"
        zpty -r inner seen "*READY[0-9]*"
        zpty -w inner "$TYPED$(printf "\t\1echo \5") >line; echo DONE\$?"
        zpty -r inner seen "*DONE[0-9]*"; cat line'"#,
    );
}

#[test]
fn fish_completes_commands_and_their_options() {
    completes("fish", r#"fish --no-config -c 'source _drover; complete -C "$TYPED"'"#);
}
