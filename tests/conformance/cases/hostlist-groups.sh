# A name may have several bracket groups, and lists keep duplicates and padding.
for list in 'r[1-2]n[1-2]' 'r[1-2]-n[01-02]' 'n[001-003,7]' 'n[1-2],n[2-3]' 'n[098-101]' '[1-3]' '10.0.0.[1-2]'; do
    echo "$list:" $(scontrol show hostnames "$list" 2>/dev/null; echo "exit $?")
done
for list in n1,n1,n2 n9,n10,n11 n09,n10,n9 r1n1,r1n2,r2n1,r2n2 'n[1-3],n4' n1-ib,n2-ib 1,2,3 'n[3-4],n[1-2]' n01,n2,n3 b,a,n10,n2 n099,n100 n2,n1,n2; do
    echo "$list: $(scontrol show hostlist $list) $(scontrol show hostlistsorted $list)"
done
