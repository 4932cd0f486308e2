# sreport's titles and headings, over a period in which nothing ran.
period=(start=2020-01-01 end=2020-01-02)
sreport cluster AccountUtilizationByUser "${period[@]}"
sreport cluster UserUtilizationByAccount "${period[@]}" -t hours
sreport user top topcount=3 "${period[@]}"
sreport -P -t percent -T cpu,mem user topusage "${period[@]}"
sreport -p -t hourper cluster accountutilizationbyuser "${period[@]}" format=account,login,used
sreport -P cluster utilization "${period[@]}" | head -5
