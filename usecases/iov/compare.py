"""What cooperation is worth to rival controllers, on days that training did not see."""

from cities import compare, print_table, read_cities

from ppmarl.comparison.report import tables, verdicts

if __name__ == "__main__":
    for city, arguments in read_cities(__doc__).items():
        print(f"\n{city}")
        for table in tables(comparison := compare(city, arguments, "own")):
            print_table(table.header, table.rows)
        print("", *verdicts(comparison), sep="\n")
