"""Global critics on Austin, with own rewards and the default settings. One seed each."""

from cities import print_table, read_cities, train_seeds

if __name__ == "__main__":
    arguments, rows = read_cities(__doc__)["Austin"], []
    for critic in ("sum", "linear", "quadratic"):
        [run] = train_seeds(("critic", critic), {"critic": critic, "env_args": arguments}, 1)
        gap, size = run["score"] / run["oracle"] - 1, run["bytes_per_update"] / 1000
        rows.append([f"`{critic}`", f"{gap:.1%}", f"{size:,.0f}"])
    print_table(["Critic", "Above the optimum", "KB an update"], rows)
