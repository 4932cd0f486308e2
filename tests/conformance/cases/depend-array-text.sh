# A dependency on a whole array is shown with _*.
submit a -H -a 1-2 --wrap true
for on in afterok:$a afterany:${a}_2 aftercorr:$a; do
    submit b -a 1-2 -d $on --wrap true
    q $b %E | ids
done
