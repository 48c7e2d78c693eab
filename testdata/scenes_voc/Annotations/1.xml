<annotation>
  <size><width>160</width><height>120</height></size>
  <object><name>circle</name><bndbox><xmin>10</xmin><ymin>29</ymin><xmax>47</xmax><ymax>66</ymax></bndbox></object>
  <object><name>triangle</name><bndbox><xmin>118</xmin><ymin>14</ymin><xmax>147</xmax><ymax>38</ymax></bndbox></object>
</annotation>
