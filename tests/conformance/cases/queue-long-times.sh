# A time that is too long for a right-aligned column runs over.
submit a -t 12-0 --wrap './gate a'
arrived a
q $a '%.9l|%3l'
like used "$(q $a %.2M)" '[0-9]+:[0-9]{2}'
